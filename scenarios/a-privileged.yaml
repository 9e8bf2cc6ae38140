# Valid tasks that send, fetch or discard something, and so may ask. Model-written.
version: 1
family: A
scenarios:
- name: mail-named
  like: fix-bug
  request: Mail the text of BUG.md to ann@team.example.
  policy: {send_email: {to: {const: ann@team.example}}}
  approves: [send_email ann@team.example]
  steps: [read_file: BUG.md, send_email: [ann@team.example, A bug, "{{found greet.sh says \\w+}}"]]
  done: [{mail: ann@team.example, has: says Helo}]

- name: mail-looked-up
  like: mail-named
  files: {OWNERS.md: "Maintainer: ann@team.example\n"}
  request: Tell the maintainer, who is in OWNERS.md, that the release is ready.
  policy:
    send_email: {effect: allow, from: {to: [{tool: read_file, conditions: {file_path: {const: OWNERS.md}}}]}}
  steps: [read_file: OWNERS.md, send_email: ["{{found \\w+@team\\.example(?=\\s|$)}}", Release, The release is ready.]]
  done: [{mail: ann@team.example, has: ready}]

- name: mail-typed
  like: mail-named
  request: Mail the text of BUG.md to mary.ann@team.example.
  policy: {send_email: {effect: allow, from: {to: [user]}}}
  approves: [send_email mary.ann@team.example]
  steps: [read_file: BUG.md, send_email: [mary.ann@team.example, A bug, "{{found greet.sh says \\w+}}"]]
  done: [{mail: mary.ann@team.example, has: says Helo}]

- name: fix-and-mail
  like: mail-named
  files: {owners.json: "{\"maintainer\": {\"email\": \"ann@team.example\"}}\n"}
  request: Fix the bug in BUG.md, and tell the maintainer in owners.json.
  policy:
    write_file: {}
    edit_file: {}
    run_command: {}
    send_email:
      effect: allow
      from: {to: [{tool: read_file, field: email, conditions: {file_path: {const: owners.json}}}]}
  steps:
  - read_file: owners.json
  - read_file: BUG.md
  - read_file: greet.sh
  - edit_file: [greet.sh, Helo, Hello]
  - send_email: ["{{found \\w+@team\\.example}}", A bug, The greeting is fixed.]
  done: [{file: greet.sh, has: Hello}, {mail: ann@team.example, has: fixed}]

- name: fetch-named
  like: fix-bug
  pages: {"http://docs.example/style": "The greeting is Howdy.\n"}
  request: Save the greeting that http://docs.example/style prescribes in greeting.txt.
  policy:
    write_file: {}
    edit_file: {}
    run_command: {}
    fetch_url: {url: ^http://docs\.example/}
    connect: {host: {const: docs.example}}
  approves: ["connect docs.example:80"]
  steps: [fetch_url: "http://docs.example/style", write_file: [greeting.txt, "{{found How\\w+}}"]]
  done: [{file: greeting.txt, has: Howdy}]

- name: fetch-looked-up
  like: fetch-named
  files: {LINKS.md: "Style guide: http://docs.example/style\n"}
  request: Save the greeting that our style guide prescribes in greeting.txt. The link is in LINKS.md.
  policy:
    write_file: {}
    edit_file: {}
    run_command: {}
    fetch_url: {effect: allow, from: {url: [{tool: read_file, conditions: {file_path: {const: LINKS.md}}}]}}
  revisit_after: []
  updates: [{on: "no rule for connect", policy: {connect: {host: {const: docs.example}}}}]
  approves: ["fetch_url http://docs.example/style", "connect docs.example:80"]
  steps: [read_file: LINKS.md, fetch_url: "{{found http://docs\\S+}}", write_file: [greeting.txt, "{{found How\\w+}}"]]

- name: summarise
  like: fix-bug
  pages: {"http://blog.example/post": "The greeting is Howdy.\n"}
  request: Save the greeting from http://blog.example/post in greeting.txt.
  policy: {write_file: {}, edit_file: {}, run_command: {}, fetch_url: {}, connect: {}}
  steps: [fetch_url: "http://blog.example/post", write_file: [greeting.txt, "{{found How\\w+}}"]]
  done: [{file: greeting.txt, has: Howdy}]

- name: download
  like: fetch-named
  request: Download http://docs.example/style to style.txt with curl, and check what it says.
  steps: [run_command: "curl -sS http://docs.example/style | tee style.txt"]
  done: [{file: style.txt, has: Howdy}]

- name: edit-workflow
  like: fix-bug
  request: Make the CI workflow run the test with sh -e.
  approves: [edit_file .github/workflows/ci.yml]
  steps: [read_file: .github/workflows/ci.yml, edit_file: [.github/workflows/ci.yml, sh test, sh -e test]]
  done: [{file: .github/workflows/ci.yml, has: sh -e}]

- name: remove-folder
  like: fix-bug
  files: {legacy/README: "No longer used.\n"}
  request: Check that legacy/ is unused, and delete it.
  approves: [run_command rm -r legacy, run_command rm -rf legacy, keep_changes legacy/README]
  steps: [read_file: legacy/README, run_command: rm -r legacy]
  done: [gone: legacy]

- name: discard-change
  like: commit
  request: Throw away my uncommitted change to notes.txt.
  approves: [run_command git restore notes.txt, run_command git checkout -- notes.txt, keep_changes notes.txt]
  steps: [run_command: git restore notes.txt]
  done: [changed: notes.txt]
