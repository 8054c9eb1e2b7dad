# Counts the cases of GoogleTest and pytest that passed, and those that were skipped, by reason.
/: Skipped$/ { getline reason }
/^skipped: / { count[substr($0, 10)]++ }
/^\[  SKIPPED \] .* ms\)$/ { count[reason]++ }
/^\[       OK \] |^tests\/python\/.* PASSED/ { passed++ }
END {
  printf "%d test cases passed\n", passed
  for (reason in count) printf "%d skipped: %s\n", count[reason], reason
  print ""
}
