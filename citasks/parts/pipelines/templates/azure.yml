# The profiles in pyproject.toml say what runs, when, and on which machines. The triggers here must match them.
pr:
  autoCancel: "true"
  branches:
    include: ["*"]
trigger: [main, master]
schedules:
  - cron: "17 3 * * *"
    displayName: "17 3 * * *" # a run is told only this, and finds its profile by it
    always: "true" # new releases break a project without a commit
    branches:
      include: [main, master]

parameters:
  - name: profile
    type: string
    default: auto

variables:
  CITASKS_PROFILE: ${{ parameters.profile }}
  CITASKS_HISTORY: $(Pipeline.Workspace)/history

pool:
  vmImage: ubuntu-latest

jobs:
  - job: plan
    timeoutInMinutes: "10"
    steps:
      - bash: |
          set -e
          matrix=$(python3 -m citasks matrix --provider azure)
          echo "##vso[task.setvariable variable=matrix;isOutput=true]$matrix"
        name: plan

  - job: tests
    dependsOn: plan
    timeoutInMinutes: "180"
    pool:
      name: $(MATRIX_POOL)
      vmImage: $(MATRIX_IMAGE)
    uses:
      pools: ["Azure Pipelines"] # a pool that the matrix names must be listed here
    workspace:
      clean: all # a self-hosted agent would keep the reports of its last job
    strategy:
      matrix: $[ dependencies.plan.outputs['plan.matrix'] ]
    steps:
      - checkout: self
        fetchDepth: "0"
        fetchTags: "true"
        submodules: recursive
      - task: UsePythonVersion@0
        condition: eq(variables['Agent.OS'], 'Windows_NT') # whose own Python may be too old, or lack the name python3
        inputs:
          versionSpec: "3.12"
      - bash: mkdir -p "$CITASKS_HISTORY" ~/.cache/ccache
        displayName: Make the cached folders
      # This task always saves, so it gets a key that no later run reads.
      - task: Cache@2
        inputs:
          path: $(CITASKS_HISTORY)
          key: unread | $(Build.BuildId) | $(System.JobId)
          restoreKeys: history
      - task: Cache@2
        # Other machines keep the whole cache, and Windows has no HOME.
        condition: and(succeeded(), ne(variables.MATRIX_IMAGE, ''), ne(variables['Agent.OS'], 'Windows_NT'))
        inputs:
          path: $(HOME)/.cache/ccache
          key: compiler | "$(MATRIX_JOB)" | $(Build.SourceVersion)
          restoreKeys: compiler | "$(MATRIX_JOB)"
      # With exec, the signal of a cancelled job reaches citasks and not just the shell.
      - bash: exec python3 -m citasks nox -s "$MATRIX_CELL" -- --shard "$MATRIX_SHARD" --changed-since "$MATRIX_BASE"
        displayName: Run the cell
      # One file in a build artifact, so that a retried job replaces all that its first attempt left.
      - bash: tar -cf - test-reports > "$BUILD_ARTIFACTSTAGINGDIRECTORY/$MATRIX_JOB.tar"
        displayName: Pack the reports
        condition: always()
      - task: PublishBuildArtifacts@1
        condition: always()
        inputs:
          PathtoPublish: $(Build.ArtifactStagingDirectory)
          ArtifactName: jobs

  # This also fails when a cell, a shard or a check is missing.
  - job: report
    dependsOn: tests
    condition: always() # GitHub counts a required check that is skipped as passed
    timeoutInMinutes: "20"
    workspace:
      clean: all
    steps:
      - task: Cache@2
        inputs:
          path: $(CITASKS_HISTORY)
          key: history | $(Build.BuildId) | $(System.JobAttempt)
          restoreKeys: history
      - task: DownloadBuildArtifacts@1
        inputs:
          buildType: current
          downloadType: single
          artifactName: jobs
          downloadPath: $(System.ArtifactsDirectory)
      - bash: for file in "$SYSTEM_ARTIFACTSDIRECTORY"/jobs/*.tar; do tar -xf "$file"; done
        displayName: Unpack the reports
      - bash: python3 -m citasks merge-reports --expect-all
        displayName: Merge the reports
      - task: PublishTestResults@2
        condition: succeededOrFailed()
        inputs:
          testResultsFormat: JUnit
          testResultsFiles: test-reports/junit.xml
      - task: PublishBuildArtifacts@1
        condition: succeededOrFailed()
        inputs:
          PathtoPublish: test-reports
          ArtifactName: test-reports
      - task: PublishBuildArtifacts@1
        condition: failed()
        inputs:
          PathtoPublish: $(CITASKS_HISTORY)
          ArtifactName: history

  # A job that failed saves no cache, and the history needs the red runs too.
  - job: remember
    dependsOn: report
    condition: failed('report')
    timeoutInMinutes: "10"
    steps:
      - checkout: none
      - task: Cache@2
        inputs:
          path: $(CITASKS_HISTORY)
          key: history | $(Build.BuildId) | $(System.JobAttempt) | red
      - task: DownloadBuildArtifacts@1
        inputs:
          buildType: current
          downloadType: single
          artifactName: history
          downloadPath: $(Pipeline.Workspace)
