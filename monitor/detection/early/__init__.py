"""Tests and AUC estimates for days whose labels are incomplete."""
