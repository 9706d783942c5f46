"""Downloads and unpacks the data that suites need."""
