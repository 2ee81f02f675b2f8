# Copy this file to .github/ISSUE_TEMPLATE/, and put the URL of your reprobundle in place of REPROBUNDLE_SOURCE.
name: Different output on a GPU
description: A script gives other results on a GPU than on the CPU, or fails only there.
title: "[Different output] "
body:
  - type: markdown
    attributes:
      value: |
        Run this where the problem shows, with your script as it is. It leaves your torch alone.

        ```sh
        pip install "reprobundle @ REPROBUNDLE_SOURCE"
        reprobundle capture script.py
        ```

        It writes `script.repro.zip` and `script.repro.md`, and prints the cause. That may already be your answer.
  - type: textarea
    id: problem
    attributes:
      label: What did you expect, and what did you get?
    validations:
      required: true
  - type: textarea
    id: bundle
    attributes:
      label: Bundle
      description: >-
        Drop `script.repro.zip` here. It holds your script, the files that it read, what it printed and real tensors,
        and anyone can download it from the moment that you drop it. `reprobundle inspect script.repro.zip` lists what
        is inside.
    validations:
      required: true
  - type: textarea
    id: report
    attributes:
      label: Report
      description: Paste the text of `script.repro.md`, so that people can search for it.
