# The profiles in pyproject.toml say what runs, when, and on which machines. The triggers here must match them.
name: tests

on:
  pull_request:
  push:
    branches: [main, master]
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:
    inputs:
      profile:
        description: The profile to run
        default: auto

permissions:
  contents: read

# A push to a pull request cancels its earlier run. No other run is cancelled.
concurrency:
  group: ${{ github.workflow }}-${{ github.event.pull_request.number || github.run_id }}
  cancel-in-progress: true

env:
  CITASKS_PROFILE: ${{ inputs.profile || 'auto' }}
  CITASKS_HISTORY: ${{ github.workspace }}/.nox/history

jobs:
  plan:
    runs-on: ubuntu-latest
    timeout-minutes: 10
    outputs:
      matrix: ${{ steps.plan.outputs.matrix }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/cache/restore@v5
        with:
          path: .nox/history
          key: citasks-history-
      - id: plan
        run: |
          matrix=$(python3 -m citasks matrix --provider github --share-durations)
          echo "matrix=$matrix" >> "$GITHUB_OUTPUT"
      # All shards must split by the same durations, though the history may change while they wait.
      - uses: actions/upload-artifact@v7
        with:
          name: split
          path: test-reports/split.json
          if-no-files-found: ignore
          overwrite: true

  tests:
    name: ${{ matrix.job }}
    needs: plan
    runs-on: ${{ matrix.machine || 'ubuntu-latest' }}
    timeout-minutes: 180
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.matrix) }}
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0 # with the tags, and the branch that a pull request is compared with
          submodules: recursive
          persist-credentials: false
      - uses: actions/setup-python@v6
        if: runner.os == 'Windows' # whose own Python may be too old, or lack the name python3
        with:
          python-version: "3.12"
      - uses: actions/cache/restore@v5
        with:
          path: .nox/history
          key: citasks-history-
          enableCrossOsArchive: true
      - uses: actions/cache@v5
        if: runner.environment == 'github-hosted' # other machines keep the whole cache
        with:
          path: ~/.cache/ccache
          key: citasks-compiler-${{ matrix.cell }}@${{ github.sha }}
          restore-keys: citasks-compiler-${{ matrix.cell }}@
      - uses: actions/download-artifact@v8
        with:
          pattern: split # unlike a name, a pattern may match nothing
          path: test-reports
      - uses: actions/download-artifact@v8
        if: github.run_attempt != '1'
        with:
          pattern: job-${{ matrix.job }}
          path: .nox/earlier
      # With exec, the signal of a cancelled job reaches citasks and not just the shell.
      - run: >-
          exec python3 -m citasks nox -s "$MATRIX_CELL" -- --shard "$MATRIX_SHARD"
          --changed-since "$MATRIX_BASE" --resume-report .nox/earlier
        shell: bash
        env:
          MATRIX_CELL: ${{ matrix.cell }}
          MATRIX_SHARD: ${{ matrix.shard }}
          MATRIX_BASE: ${{ matrix.base }}
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: job-${{ matrix.job }}
          path: test-reports
          include-hidden-files: true
          overwrite: true

  # Make this the required check: it also fails when a cell, a shard or a check is missing.
  report:
    needs: tests
    if: always() # a required check that is skipped counts as passed
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/cache/restore@v5
        with:
          path: .nox/history
          key: citasks-history-
      - uses: actions/download-artifact@v8
        with:
          pattern: job-*
          path: test-reports/jobs
      - run: python3 -m citasks merge-reports --expect-all
      - uses: actions/cache/save@v5
        if: always()
        with:
          path: .nox/history
          key: citasks-history-${{ github.run_id }}-${{ github.run_attempt }}
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: test-reports
          path: test-reports
          include-hidden-files: true
          overwrite: true
