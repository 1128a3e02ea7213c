# Builds once, without any production secret, then deploys what was built. The server needs no Composer.
name: Deploy

on:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: shivammathur/setup-php@v2
        with:
          php-version: "8.4"
      - uses: actions/setup-node@v7
        with:
          node-version: lts/*
      - run: composer install --no-dev --optimize-autoloader --no-interaction
        env:
          COMPOSER_AUTH: ${{ secrets.COMPOSER_AUTH }}
      - run: npm ci && npm run build
        env:
          VITE_APP_NAME: ${{ vars.APP_NAME }}
      # An artifact loses modes and symlinks, and a tar file keeps them.
      - run: tar -czf "$RUNNER_TEMP/app.tar.gz" --exclude=./.git --exclude=./node_modules .
      - uses: actions/upload-artifact@v7
        with:
          name: app
          path: ${{ runner.temp }}/app.tar.gz
          retention-days: 3

  deploy:
    needs: build
    runs-on: ubuntu-24.04
    environment: production
    # One at a time, and never cancelled halfway.
    concurrency:
      group: production
      cancel-in-progress: false
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
          fetch-depth: 0
      # Two variables of the repository name your copy of artisan-deployer, and its commit.
      - uses: actions/checkout@v7
        with:
          repository: ${{ vars.DEPLOYER_REPOSITORY }}
          ref: ${{ vars.DEPLOYER_COMMIT }}
          path: .artisan-deployer
          persist-credentials: false
      - uses: actions/download-artifact@v8
        with:
          name: app
          path: ${{ runner.temp }}
      - run: mkdir "$RUNNER_TEMP/app" && tar -xzf "$RUNNER_TEMP/app.tar.gz" -C "$RUNNER_TEMP/app"
      - uses: ./.artisan-deployer
        id: deploy
        with:
          dir: ${{ runner.temp }}/app
          ssh-key: ${{ secrets.DEPLOYER_SSH_KEY }}
          known-hosts: ${{ secrets.DEPLOYER_KNOWN_HOSTS }}
      - if: always()
        run: echo "$OUTCOME; $CURRENT is live"
        env:
          OUTCOME: ${{ steps.deploy.outputs.outcome }}
          CURRENT: ${{ steps.deploy.outputs.current }}
