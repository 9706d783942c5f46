# The profiles in pyproject.toml say what runs, and when. Triggers, schedules and the cancelling of
# superseded workflows are among the project's settings.
version: 2.1

parameters:
  profile:
    type: string
    default: auto

executors:
  python:
    docker:
      - image: cimg/python:3.12
    environment:
      CITASKS_PROFILE: << pipeline.parameters.profile >>
      CITASKS_HISTORY: /tmp/history
      PIPELINE_TRIGGER_TYPE: << pipeline.trigger.type >>
      PIPELINE_DEFAULT_BRANCH: "main"

commands:
  restore-history:
    steps:
      - restore_cache:
          keys:
            - history--{{ .Branch }}--
            - history--main--
            - history--master--

jobs:
  tests:
    executor: python
    parallelism: 2 # the profile's jobs are dealt out to this many machines
    steps:
      - checkout
      - run: git submodule update --init --recursive
      - restore-history
      - run:
          name: Run this machine's part of the jobs
          no_output_timeout: 1h
          # A failed step would keep its reports out of the workspace, so `report` gives the verdict.
          command: |
            python3 -m citasks matrix --provider circleci > /tmp/jobs
            split -n "r/$((CIRCLE_NODE_INDEX + 1))/$CIRCLE_NODE_TOTAL" /tmp/jobs | while read -r _ cell shard _; do
              git clean -fdq -e test-reports # what the last job left would count as a change of the sources
              timeout 3h python3 -m citasks nox -s "$cell" -- --shard "$shard" < /dev/null || true
            done
            mkdir -p /tmp/reports test-reports && mv test-reports "/tmp/reports/$CIRCLE_NODE_INDEX"
      - persist_to_workspace:
          root: /tmp
          paths: [reports]

  # Make this the required check: it fails when a test did, and when a cell, a shard or a check is missing.
  report:
    executor: python
    steps:
      - checkout
      - restore-history
      - attach_workspace:
          at: test-reports
      - run: python3 -m citasks merge-reports --expect-all
      - save_cache:
          when: always
          key: history--{{ .Branch }}--{{ .BuildNum }}
          paths: [/tmp/history]
      - store_test_results:
          path: test-reports/junit.xml
      - store_artifacts:
          path: test-reports

workflows:
  tests:
    jobs:
      - tests
      - report:
          requires:
            - tests: [success, failed]
