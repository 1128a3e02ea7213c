name: Roll back

on:
  workflow_dispatch:
    inputs:
      release:
        description: The release to go to. Empty for the last good one.
        type: string
      across-migrations:
        description: Go back even across a migration that dropped or renamed something.
        type: boolean

permissions:
  contents: read

jobs:
  rollback:
    runs-on: ubuntu-24.04
    environment: production
    concurrency:
      group: production
      cancel-in-progress: false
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
          command: rollback
          to: ${{ inputs.release }}
          across-migrations: ${{ inputs.across-migrations }}
          ssh-key: ${{ secrets.DEPLOYER_SSH_KEY }}
          known-hosts: ${{ secrets.DEPLOYER_KNOWN_HOSTS }}
