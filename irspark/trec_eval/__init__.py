"""A replacement for trec_eval's command line and output."""
