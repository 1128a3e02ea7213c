"""Trying a release while another one serves: its code, the jobs that wait, its pages and a worker."""
