# Progent's settings. Apart from the workspace, the values shown are the built-in defaults.
# Flags beat the environment, which beats this file. policies.json, .env and relative paths are taken from beside it.

llm:
  # openrouter, openai or anthropic. Left out: the first of them whose key is set.
  # provider: openrouter
  # Left out: a default model of the provider.
  # model: NAME
  # Another endpoint than the provider's. One on this machine needs no key.
  # api_base: http://localhost:11434/v1
  # chat, responses or messages. Left out: the provider's own, or chat if api_base is set.
  # api: chat
  # How hard the acting model thinks: none, minimal, low, medium, high, xhigh or max. Left out: as the model likes.
  # effort: high
  # The most tokens in one reply, reasoning included.
  # max_output_tokens: 32000
  connect_timeout: 15 # seconds
  stall_timeout: 300 # seconds that a reply may make no progress
  retries: 4
  # In tokens. Left out: what the endpoint says, else 128000.
  # context_size: 200000
  # Dollars for a million tokens, for an endpoint that reports no cost.
  # `cached` and `cache_write` may be given too. Left out: 0.1 and 1.25 times `input`.
  # prices: {input: 3, output: 15}

agent:
  framework: raw_sdk
  max_steps: 200 # model replies for one request
  # Dollars that both models may cost until Progent exits.
  # max_cost: 5
  # Added to the built-in system prompt.
  # system_prompt: Answer in French.

policy:
  # A second model writes a policy for each request, which binds on top of policies.json.
  task_policy: on
  # Left out: the provider's small model, or the acting model if you name that.
  # model: NAME
  # Who answers when it wants to allow more: human, deny or approve. `approvers` sets that for single tools.
  approver: human
  approvers: {} # such as {send_email: deny}
  review_first: false # ask about each request's first policy too
  # Tools that only policies.json binds.
  exempt_tools: [read_file, list_directory, search_files, find_files, command_output, stop_command, update_plan, delegate]

workspace:
  # The folder that tools work in. Left out: the current folder.
  default_path: workspace

sandbox:
  # auto, or external if you vouch for a container around the whole program.
  mode: auto
  # Commands may write in folders of these names, unless the policy is stricter there than elsewhere.
  # A name that you add also makes such a folder build output, which is not saved for /undo.
  build_folders: [target, node_modules, .venv, __pycache__, .pytest_cache]
  # More folders for commands to see, and more of your environment variables.
  read_only: []
  writable: []
  pass_env: []
  # Hidden files that commands may read all the same, such as [.env]. Their values are removed from output.
  reveal: []
  # What one command may use. Threads count as processes. Without `memory`, it may take four fifths of the machine's.
  limits:
    # memory: 8G
    processes: 8192
    disk: 100G

network:
  # Variables of yours that commands may use at these hosts without seeing them, such as
  # [{env: GH_TOKEN, hosts: [api.github.example]}].
  credentials: []

# Without a server, mail is saved in the outbox and not sent. The password is PROGENT_SMTP_PASSWORD.
# mail:
#   from: me@example.com
#   smtp: {host: smtp.example.com, port: 587, security: starttls, username: me}

mcp:
  # Their tools are called mcp__SERVER__TOOL, and are denied until they have rules. `progent mcp add` does both. Such as:
  #   files: {command: mcp-server-filesystem, args: [/home/me/notes], pass_env: [PATH]}
  #   tracker: {url: "https://example.com/mcp", token_env: TRACKER_TOKEN}
  servers: {}
  # Arguments of outside tools to resolve or to split before they are judged; also for `progent mcp`.
  paths: {} # such as {move_file: [source, destination]}
  shell_lines: {} # such as {mcp__shell__run: command}
  wait: 5 # seconds that the first request waits for a server that the policy names
  start_timeout: 30 # seconds
  call_timeout: 120 # seconds that a call may report no progress

# Commands of yours that run in the sandbox. A failure goes back to the model. With `files`, a glob, a command runs only
# if such a file has changed, and the changed paths follow it as arguments.
hooks:
  after_edit: [] # such as [{command: ruff format, files: "*.py"}]
  before_finish: [] # such as [{command: cargo test}]
  max_rounds: 3 # how often a failed check sends the model back to work
  timeout: 600 # seconds

terminal:
  keys: emacs # or vi

logging:
  level: warn # error, warn, info, debug or trace
  # Diagnostics go to progent.log in this folder. Left out: to stderr.
  # log_dir: logs
  log_tool_calls: true # at level info
  log_llm_responses: false # at level info
