"""Acoustic models and streaming layers."""
