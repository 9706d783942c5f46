# The profiles in pyproject.toml say what runs, when, and on which machines. The rules here must match them.
# GitLab takes a computed matrix only in a child pipeline, so this file is both: the parent runs `plan`
# and `fan-out`, and the child, to which matrix.yml gives its profile and its matrix, runs the other two.
stages: [plan, test, report]

workflow:
  auto_cancel:
    on_new_commit: none
  rules:
    - if: $CI_MERGE_REQUEST_ID
      auto_cancel:
        on_new_commit: interruptible
    - if: $CI_PIPELINE_SOURCE == "push" && $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
    - if: $CI_PIPELINE_SOURCE =~ /^(schedule|web|api|parent_pipeline)$/

.in-parent:
  interruptible: true
  rules:
    - if: $CI_PIPELINE_SOURCE != "parent_pipeline"

.in-child:
  image: python:3.12
  interruptible: true
  variables:
    CITASKS_HISTORY: $CI_PROJECT_DIR/.nox/history
  cache:
    paths: [.nox/history]
    key: citasks-history-$CI_COMMIT_REF_SLUG
    fallback_keys: [citasks-history-$CI_DEFAULT_BRANCH]
  rules:
    - if: $CI_PIPELINE_SOURCE == "parent_pipeline"

plan:
  extends: .in-parent
  stage: plan
  image: python:3.12
  timeout: 10m
  variables:
    CITASKS_PROFILE: auto # a schedule, or a run by hand, may name another
  script:
    - python3 -m citasks matrix --provider gitlab > matrix.yml
  artifacts:
    paths: [matrix.yml]

fan-out:
  extends: .in-parent
  stage: test
  trigger:
    strategy: depend
    include:
      - artifact: matrix.yml
        job: plan
      - local: .gitlab-ci.yml

tests:
  extends: .in-child
  stage: test
  timeout: 3h
  allow_failure: true # `report` gives the verdict
  variables:
    GIT_DEPTH: "0"
    GIT_SUBMODULE_STRATEGY: recursive
  cache:
    policy: pull
  script:
    - python3 -m citasks nox -s "$MATRIX_CELL" -- --shard "$MATRIX_SHARD" --changed-since "$MATRIX_BASE"
  artifacts:
    when: always
    paths: [test-reports]

# This also fails when a cell, a shard or a check is missing.
report:
  extends: .in-child
  stage: report
  timeout: 20m
  rules:
    - if: $CI_PIPELINE_SOURCE == "parent_pipeline"
      when: always
  cache:
    when: always
  script:
    - python3 -m citasks merge-reports --expect-all
  artifacts:
    when: always
    paths: [test-reports]
    reports:
      junit: test-reports/junit.xml
