name: artisan-deployer
description: Deploy a Laravel app over SSH, and prove that the web tier and every queue worker run the new release.
branding:
  icon: upload-cloud
  color: red

inputs:
  command:
    description: deploy, rehearse, rollback, verify, plan, vite-env or assets.
    default: deploy
  ssh-key:
    description: The private key. Pass it from a secret.
  ssh-key-passphrase:
    description: The key's passphrase, if it has one.
  known-hosts:
    description: known_hosts lines for every host and jump host.
  composer-auth:
    description: The contents of an auth.json, for private Composer packages.
  config:
    description: The settings file. By default, deploy.toml.
  stage:
    description: The stage of deploy.toml to use.
  confirm:
    description: For deploy and rollback, the stage's name, if that stage asks for confirmation.
  only:
    description: Only these hosts or roles, separated by commas.
  dir:
    description: For deploy and plan, a directory that an earlier step built, in place of the commit that is checked out.
  from-stage:
    description: For deploy and plan, the stage whose live commit is to be deployed. Check out with fetch-depth 0.
  assets:
    description: For assets, a new directory to build into. For deploy and plan, that directory, in place of a build.
  vite-env:
    description: For assets, the output of the vite-env command, so that this job needs no key.
  allow-older:
    description: For deploy and plan, "true" lets an older commit replace a newer one.
    default: "false"
  accept-settings:
    description: For deploy and plan, "true" goes on although APP_KEY changes, or the queue moves away from jobs that wait.
    default: "false"
  discard-edits:
    description: For deploy and plan, "true" goes on although committed files were edited on the server.
    default: "false"
  skip-rehearsal:
    description: For deploy, "true" does not try the release before its switch.
    default: "false"
  batch:
    description: For deploy, the number of hosts to switch at a time.
  maintenance:
    description: For deploy and plan, "true" takes the site down while a breaking migration runs.
    default: "false"
  to:
    description: For rollback, the release to go to. By default, the last good one.
  across-migrations:
    description: For rollback, "true" goes back even across a migration that dropped or renamed something.
    default: "false"
  lock-wait:
    description: For deploy and rollback, seconds to wait for another deploy to end.
    default: "600"
  wait:
    description: For verify, seconds to let a restart finish.
  watch:
    description: For deploy and verify, seconds to watch for failing requests and jobs.
  python:
    description: Python 3.11 or later on the runner.
    default: python3

outputs:
  outcome:
    description: deployed, aborted, rolled_back, unproven or needs_attention.
    value: ${{ steps.run.outputs.outcome }}
  release:
    description: The release that was to go live.
    value: ${{ steps.run.outputs.release }}
  current:
    description: The release that is live now. Empty if the hosts differ, or were not seen.
    value: ${{ steps.run.outputs.current }}
  vite-env:
    description: After the vite-env command, the server's VITE_ settings.
    value: ${{ steps.run.outputs.vite-env }}

runs:
  using: composite
  steps:
    # It is never cached: a job that runs npm's packages can write the cache, and this one holds the SSH key.
    - name: Install artisan-deployer
      shell: bash
      env:
        PYTHON: ${{ inputs.python }}
      run: |
        venv=$RUNNER_TEMP/artisan-deployer
        [[ ! -e $venv/bin/deployer ]] || exit 0
        "$PYTHON" -c 'import tomllib' || { echo "::error::Name Python 3.11 or later in the python input."; exit 1; }
        echo "::group::Install artisan-deployer"
        # Giving the environment a pip of its own takes seconds.
        if "$PYTHON" -c 'import pip; assert int(pip.__version__.split(".")[0]) >= 23' 2>/dev/null; then
          "$PYTHON" -m venv --without-pip "$venv"; pip=("$PYTHON" -m pip --python "$venv")
        else
          "$PYTHON" -m venv "$venv"; pip=("$venv/bin/pip")
        fi
        # So does building our wheel, which would hold nothing but a copy of deployer/.
        needs='import sys, tomllib; print(*tomllib.load(sys.stdin.buffer)["project"]["dependencies"], sep="\n")'
        "$PYTHON" -c "$needs" <"$GITHUB_ACTION_PATH/pyproject.toml" >"$venv/requirements.txt"
        "${pip[@]}" install --disable-pip-version-check --no-compile --requirement "$venv/requirements.txt"
        cp -R "$GITHUB_ACTION_PATH/deployer" "$venv"/lib/python3*/site-packages/
        echo 'from deployer.cli import main; main()' >"$venv/bin/deployer"
        echo "::endgroup::"

    # Inputs arrive as variables, so that the shell never reads them as code.
    - name: Run artisan-deployer
      id: run
      shell: bash
      env:
        IN_COMMAND: ${{ inputs.command }}
        IN_SSH_KEY: ${{ inputs.ssh-key }}
        IN_SSH_KEY_PASSPHRASE: ${{ inputs.ssh-key-passphrase }}
        IN_KNOWN_HOSTS: ${{ inputs.known-hosts }}
        IN_COMPOSER_AUTH: ${{ inputs.composer-auth }}
        IN_CONFIG: ${{ inputs.config }}
        IN_STAGE: ${{ inputs.stage }}
        IN_CONFIRM: ${{ inputs.confirm }}
        IN_ONLY: ${{ inputs.only }}
        IN_DIR: ${{ inputs.dir }}
        IN_FROM_STAGE: ${{ inputs.from-stage }}
        IN_ASSETS: ${{ inputs.assets }}
        IN_VITE_ENV: ${{ inputs.vite-env }}
        IN_ALLOW_OLDER: ${{ inputs.allow-older }}
        IN_ACCEPT_SETTINGS: ${{ inputs.accept-settings }}
        IN_DISCARD_EDITS: ${{ inputs.discard-edits }}
        IN_SKIP_REHEARSAL: ${{ inputs.skip-rehearsal }}
        IN_BATCH: ${{ inputs.batch }}
        IN_MAINTENANCE: ${{ inputs.maintenance }}
        IN_TO: ${{ inputs.to }}
        IN_ACROSS_MIGRATIONS: ${{ inputs.across-migrations }}
        IN_LOCK_WAIT: ${{ inputs.lock-wait }}
        IN_WATCH: ${{ inputs.watch }}
        IN_WAIT: ${{ inputs.wait }}
      run: |
        flags=()
        value() { [[ -z $2 ]] || flags+=("--$1=$2"); }
        switch() {
          case $2 in
            true) flags+=("--$1") ;;
            false | "") ;;
            *) echo "::error::The input for --$1 must be true or false."; exit 1 ;;
          esac
        }
        variable() { [[ -z ${!2} ]] || export "$1=${!2}"; unset "$2"; }
        deployer=("$RUNNER_TEMP"/artisan-deployer/bin/{python,deployer})

        variable DEPLOYER_SSH_KEY IN_SSH_KEY
        variable DEPLOYER_SSH_KEY_PASSPHRASE IN_SSH_KEY_PASSPHRASE
        variable DEPLOYER_KNOWN_HOSTS IN_KNOWN_HOSTS
        variable COMPOSER_AUTH IN_COMPOSER_AUTH
        value config "$IN_CONFIG"
        value stage "$IN_STAGE"
        value only "$IN_ONLY"
        case $IN_COMMAND in
          deploy | plan)
            variable DEPLOYER_ASSETS IN_ASSETS; value from-stage "$IN_FROM_STAGE"
            value dir "$IN_DIR"; switch allow-older "$IN_ALLOW_OLDER"; switch maintenance "$IN_MAINTENANCE"
            switch accept-settings "$IN_ACCEPT_SETTINGS"; switch discard-edits "$IN_DISCARD_EDITS" ;;
          rehearse) variable DEPLOYER_ASSETS IN_ASSETS; value dir "$IN_DIR"; value lock-wait "$IN_LOCK_WAIT" ;;
          rollback) value to "$IN_TO"; switch yes "$IN_ACROSS_MIGRATIONS" ;;
          verify) value wait "$IN_WAIT" ;;
          assets) value to "$IN_ASSETS"; variable DEPLOYER_VITE_ENV IN_VITE_ENV ;;
          vite-env)
            values=$("${deployer[@]}" assets --vite-env ${flags[@]+"${flags[@]}"})
            echo "vite-env=$values" >>"$GITHUB_OUTPUT"
            exit ;;
          *) echo "::error::The command must be deploy, rehearse, rollback, verify, plan, vite-env or assets."; exit 1 ;;
        esac
        case $IN_COMMAND in deploy | rollback) value confirm "$IN_CONFIRM"; value lock-wait "$IN_LOCK_WAIT" ;; esac
        case $IN_COMMAND in deploy) value batch "$IN_BATCH"; switch skip-rehearsal "$IN_SKIP_REHEARSAL" ;; esac
        case $IN_COMMAND in deploy | verify) value watch "$IN_WATCH" ;; esac
        # exec, so that the signal of a cancelled job reaches it.
        exec "${deployer[@]}" "$IN_COMMAND" ${flags[@]+"${flags[@]}"}
