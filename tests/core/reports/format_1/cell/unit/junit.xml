<?xml version="1.0" encoding="utf-8"?>
<testsuites name="citasks suite" tests="2" failures="1" errors="0" time="4.000"                                                                         >
<testsuite name="unit" tests="2" failures="1" errors="0" time="4.000" skipped="0"                                                             >
<testcase classname="tests.test_a" name="test_a" time="1.500"><failure message="OSError: full">E   OSError: full</failure></testcase>
<testcase classname="tests.test_a" name="test_b" time="2.500"><flakyFailure message="assert False" type=""></flakyFailure></testcase>
</testsuite>
</testsuites>
