# Answers an issue or comment that has a bundle attached with its verdict. None of the bundle's code runs.
#
# Copy this file to .github/workflows/, and set the repository variable REPROBUNDLE_SOURCE to the URL of a reprobundle
# that you trust, such as git+https://github.com/OWNER/reprobundle@COMMIT.
name: reprobundle

on:
  issues:
    types: [opened, edited]
  issue_comment:
    types: [created, edited]

permissions: {}

defaults:
  run:
    shell: bash

jobs:
  # This job reads a stranger's file, so it has no permissions. The issue's text is only ever read from the event file.
  judge:
    if: >-
      github.event.sender.type != 'Bot' && !github.event.issue.pull_request &&
      contains((github.event.comment || github.event.issue).body, '/user-attachments/files/')
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    outputs:
      answer: ${{ steps.report.outputs.answer }}
    steps:
      - name: Download the bundle
        id: download
        run: |
          # Links to GitHub's own attachments, apart from those in a quotation or already there before an edit.
          links=$(jq --raw-output --arg site "$GITHUB_SERVER_URL" '
            def links: [
              (. // "") | split("\n")[] | select(startswith(">") | not)
              | scan("https?://[^\\s()<>\\[\\]\"]+") | sub("[.,;]$"; "")
              | select(startswith($site + "/"))
              | select(ltrimstr($site) | test("^/user-attachments/files/[0-9]+/[A-Za-z0-9_][A-Za-z0-9._-]*\\.zip$"))
            ];
            (.comment // .issue).body as $now
            | (if .action == "edited" then .changes.body.from // $now else "" end) as $before
            | (($now | links) - ($before | links))[:5][]
          ' "$GITHUB_EVENT_PATH")
          mkdir "$RUNNER_TEMP/attached"
          for link in $links; do
            file="$RUNNER_TEMP/attached/${link##*/}"
            curl --fail --silent --show-error --location --proto-redir "=${GITHUB_SERVER_URL%%:*}" \
              --max-time 120 --max-filesize 30M --output "$file" "$link" || continue
            # Logs and projects come zipped too.
            if python3 -c 'import sys, zipfile; zipfile.ZipFile(sys.argv[1]).getinfo("manifest.json")' "$file" 2>/dev/null
            then
              echo "bundle=$file" >>"$GITHUB_OUTPUT"
              break
            fi
          done

      - name: Install reprobundle and a CPU build of torch
        id: install
        if: steps.download.outputs.bundle
        env:
          SOURCE: ${{ vars.REPROBUNDLE_SOURCE }}
          TORCH_INDEX: ${{ vars.REPROBUNDLE_TORCH_INDEX || 'https://download.pytorch.org/whl/cpu' }}
        run: |
          # reprobundle is not on PyPI, where its bare name could fetch anyone's package.
          if [[ $SOURCE != *://* ]]; then
            echo "::error::Set the repository variable REPROBUNDLE_SOURCE to the URL of reprobundle's source or wheel."
            exit 1
          fi
          python3 -m venv "$RUNNER_TEMP/venv"
          "$RUNNER_TEMP/venv/bin/pip" install --quiet --index-url "$TORCH_INDEX" torch
          "$RUNNER_TEMP/venv/bin/pip" install --quiet "reprobundle @ $SOURCE"
          echo "$RUNNER_TEMP/venv/bin" >>"$GITHUB_PATH"

      - name: Judge the bundle
        id: report
        if: steps.download.outputs.bundle
        env:
          BUNDLE: ${{ steps.download.outputs.bundle }}
        run: |
          answer="$RUNNER_TEMP/answer.md"
          # An error message can quote the bundle, and the runner obeys commands that it finds in the log.
          resume=$(python3 -c 'import secrets; print(secrets.token_hex())')
          echo "::stop-commands::$resume"
          if ! timeout 600 reprobundle report "$BUNDLE" --format markdown --output "$answer" 2>&1; then
            log="$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/actions/runs/$GITHUB_RUN_ID"
            echo "The attached bundle could not be judged. [The log]($log) says why." >"$answer"
          fi
          echo "::$resume::"
          echo "answer=$(base64 --wrap 0 "$answer")" >>"$GITHUB_OUTPUT"

  answer:
    needs: judge
    if: needs.judge.outputs.answer
    runs-on: ubuntu-24.04
    timeout-minutes: 2
    permissions:
      issues: write
    steps:
      - name: Comment on the issue
        id: comment
        env:
          ANSWER: ${{ needs.judge.outputs.answer }}
          ISSUE: ${{ github.event.issue.number }}
          TOKEN: ${{ github.token }}
        run: |
          base64 --decode <<<"$ANSWER" | jq --raw-input --slurp '{body: .}' |
            curl --fail --silent --show-error --output /dev/null --json @- --header "Authorization: Bearer $TOKEN" \
              "$GITHUB_API_URL/repos/$GITHUB_REPOSITORY/issues/$ISSUE/comments"
