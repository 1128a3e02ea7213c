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
      - uses: actions/checkout@v4
      - uses: OWNER/artisan-deployer@main
        with:
          command: verify
          wait: 60
          ssh-key: ${{ secrets.DEPLOYER_SSH_KEY }}
          known-hosts: ${{ secrets.DEPLOYER_KNOWN_HOSTS }}
