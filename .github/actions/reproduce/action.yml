name: Reproduce d3 bundles
description: Converts bundles' recorded sources again, streaming them, and fails if a model file's hash differs.
inputs:
  target:
    description: An index, a bundle, a registry.json, or hf://OWNER/REPO[@REVISION][/FOLDER]
    required: true
  only:
    description: Only the index's bundles with this name or digest
    default: ""
  checkpoint:
    description: The sources of the bundles that were converted from folders, one a line
    default: ""
  adapters:
    description: The folders of the adapters that bundles were converted with, one a line
    default: ""
  calibrations:
    description: The files of requests that bundles were calibrated on, one a line
    default: ""
  download:
    description: Set it to `true` to put the sources on disk, as calibrated bundles need
    default: "false"
  token:
    description: A Hugging Face token, for private or gated repositories
    default: ""
runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v5
      with: { python-version: "3.12", update-environment: false }
    - name: Build the d3pack of this action's commit
      shell: bash
      run: |
        rustup toolchain install 1.95 --profile minimal --no-self-update
        cargo +1.95 install --locked --path "$GITHUB_ACTION_PATH/../../.." --root "$RUNNER_TEMP/d3pack"
      env:
        PYO3_PYTHON: ${{ steps.python.outputs.python-path }}
    - name: Reproduce
      shell: bash
      run: '"$GITHUB_ACTION_PATH/run"'
      env:
        PROGRAMS: ${{ runner.temp }}/d3pack/bin
        TARGET: ${{ inputs.target }}
        ONLY: ${{ inputs.only }}
        CHECKPOINT: ${{ inputs.checkpoint }}
        ADAPTERS: ${{ inputs.adapters }}
        CALIBRATIONS: ${{ inputs.calibrations }}
        DOWNLOAD: ${{ inputs.download }}
        HF_TOKEN: ${{ inputs.token }}
