"""Allocation reports and allocator replay."""
