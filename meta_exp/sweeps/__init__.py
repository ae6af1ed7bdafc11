"""Sweeps: train every trial, choose on meta-validation, and meta-test the winners alone."""
