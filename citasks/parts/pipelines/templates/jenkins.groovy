// The profiles in pyproject.toml say what runs, when, and on which agents. The schedule here must match them.
def schedule = []
schedule.add(cron('TZ=UTC\n17 3 * * *'))
properties([
    disableConcurrentBuilds(abortPrevious: env.CHANGE_ID != null),
    pipelineTriggers(['main', 'master'].contains(env.BRANCH_NAME ?: 'main') ? schedule : []),
])
env.CITASKS_PROFILE = env.CITASKS_PROFILE ?: 'auto'
if (currentBuild.getBuildCauses('hudson.triggers.TimerTrigger$TimerTriggerCause')) {
    env.CITASKS_EVENT = 'schedule'
}

// A blank label stands for any agent, also one that a fork's code must stay off.
def usual = env.CHANGE_FORK ? env.CITASKS_FORK_AGENT : ''
if (env.CHANGE_FORK && !usual) {
    error 'Set CITASKS_FORK_AGENT to the label of the agents that may run the code of a fork.'
}

def lines
stage('plan') {
    node(usual) {
        timeout(time: 10, unit: 'MINUTES') {
            checkout scm
            def matrix = sh(script: 'python3 -m citasks matrix --provider jenkins', returnStdout: true)
            lines = matrix.tokenize('\n')
        }
    }
}

def stashed = []
def jobs = [:]
for (int i = 0; i < lines.size(); i++) {
    def words = lines[i].split(' ', 6) // the job, its cell, shard, profile and base, and its agent's labels
    jobs[words[0]] = {
        node(words[5] ?: usual) {
            dir('test-reports') { deleteDir() }
            try {
                timeout(time: 180, unit: 'MINUTES') {
                    checkout scm
                    sh 'git clean -fdq && git submodule update --init --recursive'
                    withEnv(["MATRIX_CELL=${words[1]}", "MATRIX_SHARD=${words[2]}", "MATRIX_BASE=${words[4]}"]) {
                        sh 'python3 -m citasks nox -s "$MATRIX_CELL" -- --shard "$MATRIX_SHARD" --changed-since "$MATRIX_BASE"'
                    }
                }
            } finally {
                stash name: words[0], includes: 'test-reports/**', allowEmpty: true
                stashed.add(words[0])
            }
        }
    }
}
stage('tests') {
    // `report` gives the verdict.
    catchError(buildResult: 'SUCCESS', stageResult: 'FAILURE', catchInterruptions: false) { parallel jobs }
}

// This also fails when a cell, a shard or a check is missing.
stage('report') {
    node(usual) {
        timeout(time: 20, unit: 'MINUTES') {
            dir('test-reports') { deleteDir() }
            checkout scm
            for (int i = 0; i < stashed.size(); i++) {
                unstash stashed[i]
            }
            try {
                sh 'python3 -m citasks merge-reports --expect-all'
            } finally {
                archiveArtifacts 'test-reports/**'
                junit 'test-reports/junit.xml'
            }
        }
    }
}
