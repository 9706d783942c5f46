---
name: %name

"on":
  %triggers
  workflow_dispatch:
    inputs:
      profile:
        description: The profile to run
        default: auto

permissions:
  contents: read

# A push to a pull request cancels its earlier run. No other run is cancelled.
concurrency:
  group: %{slug}-${{ github.event.pull_request.number || github.run_id }}
  cancel-in-progress: true

env:
  CITASKS_PROFILE: ${{ inputs.profile || 'auto' }}
  CITASKS_HISTORY: ${{ github.workspace }}/%{folder}.nox/history

defaults:
  run:
    shell: bash
    %working_directory

jobs:
  plan:
    %plan_condition
    runs-on: ubuntu-latest
    timeout-minutes: 10
    outputs:
      matrix: ${{ steps.plan.outputs.matrix }}
    steps:
      - uses: %checkout
        with:
          persist-credentials: false
      - uses: %restore
        with:
          path: %{folder}.nox/history
          key: %{slug}-history-
      - id: plan
        run: |
          python3 -m citasks pipeline --check
          jobs=$(python3 -m citasks matrix --provider github --share-durations)
          echo "matrix=$jobs" >> "$GITHUB_OUTPUT"
      # All shards split by these durations, though the history may change.
      - uses: %upload
        with:
          name: split
          path: %{folder}test-reports/split.json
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
      - uses: %checkout
        with:
          fetch-depth: 0
          submodules: recursive
          persist-credentials: false
      %windows_python
      - uses: %restore
        with:
          path: %{folder}.nox/history
          key: %{slug}-history-
          enableCrossOsArchive: true
      - id: kept
        if: matrix.cache && runner.environment != 'self-hosted'
        uses: %restore
        with:
          path: |
            %kept
          key: %{slug}-kept-${{ matrix.cell }}@${{ matrix.cache }}
          restore-keys: %{slug}-kept-${{ matrix.cell }}@
      - uses: %download
        with:
          pattern: split
          path: %{folder}test-reports
      - if: github.run_attempt != '1'
        uses: %download
        with:
          pattern: job-${{ matrix.job }}@*
          path: %{folder}.nox/earlier
      # With exec, the signal of a cancelled job reaches citasks.
      - run: |
          set -- nox -s "$MATRIX_CELL" -- --shard "$MATRIX_SHARD"
          %in_container
          exec python3 -m citasks "$@" \
            --changed-since "$MATRIX_BASE" --resume-report .nox/earlier
        env:
          MATRIX_CELL: ${{ matrix.cell }}
          MATRIX_SHARD: ${{ matrix.shard }}
          MATRIX_BASE: ${{ matrix.base }}
          %variables
      - if: matrix.saves && steps.kept.outcome == 'success' && steps.kept.outputs.cache-hit != 'true'
        uses: %save
        with:
          path: |
            %kept
          key: %{slug}-kept-${{ matrix.cell }}@${{ matrix.cache }}
      - if: always()
        uses: %upload
        with:
          name: job-${{ matrix.job }}@attempt-${{ github.run_attempt }}
          path: %{folder}test-reports
          include-hidden-files: true

  # Make this the required check. It also fails when a job is missing.
  report:
    name: %report
    needs: tests
    # A required check that is skipped counts as passed.
    if: %report_condition
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: %checkout
        with:
          persist-credentials: false
      - uses: %restore
        with:
          path: %{folder}.nox/history
          key: %{slug}-history-
      - uses: %download
        with:
          pattern: job-*
          path: %{folder}test-reports/jobs
      - run: python3 -m citasks merge-reports --expect-all
      - if: always()
        uses: %save
        with:
          path: %{folder}.nox/history
          key: %{slug}-history-${{ github.run_id }}-${{ github.run_attempt }}
      - if: always()
        uses: %upload
        with:
          name: test-reports
          path: %{folder}test-reports
          include-hidden-files: true
          overwrite: true
      %publishing
