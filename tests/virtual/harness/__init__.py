"""Runs the real `podyard` command in virtual time, against a fake API server and fakeredis.

Processes and threads are greenlets, which `kernel` runs one at a time. The clock jumps to the next
timer whenever all of them wait, so a timeout of ten minutes costs a test about a second. Nothing of
podyard is replaced: `patches` cuts in at the standard library, and HTTP crosses real loopback
sockets. A test is ordinary blocking code, and everything else runs only while the test waits.
"""
