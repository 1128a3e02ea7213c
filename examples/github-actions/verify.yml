name: Verify

on:
  schedule:
    - cron: "17 * * * *"
  workflow_dispatch:

permissions:
  contents: read

# Not in the production concurrency group, where it would push out a deploy that is waiting its turn.
jobs:
  verify:
    runs-on: ubuntu-24.04
    environment: production
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      # Two variables of the repository name your copy of artisan-deployer, and its commit.
      - uses: actions/checkout@v7
        with:
          repository: ${{ vars.DEPLOYER_REPOSITORY }}
          ref: ${{ vars.DEPLOYER_COMMIT }}
          path: .artisan-deployer
          persist-credentials: false
      - uses: ./.artisan-deployer
        with:
          command: verify
          wait: 60
          ssh-key: ${{ secrets.DEPLOYER_SSH_KEY }}
          known-hosts: ${{ secrets.DEPLOYER_KNOWN_HOSTS }}
