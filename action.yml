name: glu lint
description: Check transformer configs for mistakes in their feed-forward networks.

inputs:
  paths:
    description: Files and folders to check, one a line.
    default: .
  base:
    description: The revision to compare each config with. Empty turns the comparison off.
    default: ${{ github.event.pull_request.base.sha }}
  args:
    description: More flags for glu lint, separated by spaces, such as --tp 8 or --allow-empty.
    default: ""
  sarif-file:
    description: Where to write the findings for code scanning, if anywhere.
    default: ""

  python:
    description: >-
      The Python of the project's own environment, such as .venv/bin/python, to install glu into.
      For --build in args, which runs the repository's code. Empty gives glu an environment of its own.
    default: ""

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v6
      with:
        python-version: "3.12"
        update-environment: false

    - name: Install glu
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
        LINT_PYTHON: ${{ inputs.python }}
      run: |
        "$PYTHON" -m venv "$RUNNER_TEMP/glu"
        # With this pip, since an environment that uv made has none.
        into=$(command -v -- "${LINT_PYTHON:-$RUNNER_TEMP/glu/bin/python}") || {
          echo "error: the python input names no program; set the environment up first" >&2
          exit 2
        }
        "$RUNNER_TEMP/glu/bin/pip" --python "$into" install --quiet "$GITHUB_ACTION_PATH"

    # Inputs reach the script through the environment, so none of them is read as shell.
    - name: Run glu lint
      shell: bash
      env:
        LINT_PATHS: ${{ inputs.paths }}
        LINT_BASE: ${{ inputs.base }}
        LINT_ARGS: ${{ inputs.args }}
        LINT_SARIF: ${{ inputs.sarif-file }}
        LINT_PYTHON: ${{ inputs.python }}
      run: |
        set -o noglob
        # -P keeps the repository off the import path, which only --build may put it on.
        # shellcheck disable=SC2206  # Splitting is the point.
        lint=("${LINT_PYTHON:-$RUNNER_TEMP/glu/bin/python}" -P -m glucli lint $LINT_ARGS)
        if [ -n "$LINT_BASE" ]; then
          if ! git rev-parse --quiet --verify --end-of-options "$LINT_BASE^{commit}" >/dev/null; then
            git fetch --quiet --no-tags --depth=1 -- origin "$LINT_BASE"
            LINT_BASE=FETCH_HEAD
          fi
          lint+=("--base=$LINT_BASE")
        fi
        paths=(--)
        while IFS= read -r path; do
          if [ -n "$path" ]; then paths+=("$path"); fi
        done <<<"$LINT_PATHS"

        # The last run reports any failure, and sets the step's status.
        "${lint[@]}" --format markdown "${paths[@]}" >>"$GITHUB_STEP_SUMMARY" 2>/dev/null || true
        if [ -n "$LINT_SARIF" ]; then
          "${lint[@]}" --format sarif --exit-zero "--output=$LINT_SARIF" "${paths[@]}"
        fi
        "${lint[@]}" --format github "${paths[@]}"
