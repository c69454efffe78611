#!/bin/sh
# List the kinds of processor whose code this machine can run, the fastest first.
ld.so --help | sed -n 's/^ *\(x86-64-v[34]\) (supported.*/\1/p'
echo generic
