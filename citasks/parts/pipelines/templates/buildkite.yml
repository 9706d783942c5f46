# The profiles in pyproject.toml say what runs, when, and on which agents. Triggers, schedules and the
# cancelling of superseded builds are among the pipeline's settings.
env:
  CITASKS_PROFILE: ${CITASKS_PROFILE:-auto}

steps:
  # The uploaded steps come right after this one, so the wait covers them.
  - label: plan
    timeout_in_minutes: 10
    commands:
      - python3 -m citasks matrix --provider buildkite > matrix.json
      - buildkite-agent pipeline upload matrix.json

  - wait: ~
    continue_on_failure: true

  # This also fails when a cell, a shard or a check is missing.
  - label: report
    timeout_in_minutes: 20
    commands:
      # Each job's own merged files have the same names, so only the cells' folders are fetched.
      - buildkite-agent artifact download "test-reports/*/*" .
      - python3 -m citasks merge-reports --expect-all
    # The cells' folders are in the build already, and a job may upload only 5,000 files.
    artifact_paths:
      - test-reports/*
