#!/bin/sh
# Wraps rustc for the workspace's crates, so that libFuzzer sees their coverage. Cargo leaves the
# libraries that they depend on alone, and takes those from the ordinary debug build.
case " $* " in
# Cargo's own questions and build scripts, and crates in which no target looks for coverage.
*" --crate-name ___ "* | *" --crate-name build_script_"* | *" --crate-name anchorite_broker "* | \
  *" --crate-name anchorite_launcher "* | *" --crate-name anchorite_model "*)
  exec "$@"
  ;;
*" --crate-name "*)
  exec "$@" -Copt-level=1 -Cdebug-assertions=on -Coverflow-checks=on -Cpasses=sancov-module \
    -Cllvm-args=-sanitizer-coverage-level=4 -Cllvm-args=-sanitizer-coverage-inline-8bit-counters \
    -Cllvm-args=-sanitizer-coverage-pc-table -Cllvm-args=-sanitizer-coverage-trace-compares
  ;;
esac
exec "$@"
