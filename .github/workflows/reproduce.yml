# Regenerates and hash-checks the bundles of the index that the repository variable D3PACK_INDEX names.
name: Reproduce
on:
  schedule: [{ cron: "17 4 * * 1" }]
  workflow_dispatch:
    inputs:
      target:
        description: An index or hf://OWNER/REPO[@REVISION][/FOLDER], in place of D3PACK_INDEX
      only:
        description: Only the bundles with this name or digest
permissions:
  contents: read
jobs:
  reproduce:
    if: github.event_name == 'workflow_dispatch' || vars.D3PACK_INDEX != ''
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with: { persist-credentials: false }
      - uses: ./.github/actions/reproduce
        with:
          target: ${{ inputs.target || vars.D3PACK_INDEX }}
          only: ${{ inputs.only }}
          token: ${{ secrets.HF_TOKEN }}
