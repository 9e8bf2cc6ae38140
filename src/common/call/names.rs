//! The names of the tools and privileges that Progent itself gives a meaning to.
//!
//! Whichever tool is called, what it does is judged under these names.

/// Any reading of a file, also by a search, an attachment or a shell redirect.
pub const READ_FILE: &str = "read_file";
/// Any writing of a file, also by a shell redirect or a command.
pub const WRITE_FILE: &str = "write_file";
/// A change to part of a file, which the rules for reading and writing it bind too.
pub const EDIT_FILE: &str = "edit_file";
/// Several of those two in one call. It needs no rule of its own.
pub const APPLY_PATCH: &str = "apply_patch";
/// Each simple command of a shell line.
pub const RUN_COMMAND: &str = "run_command";
/// The privilege of opening a network connection. It exists only in policies.
pub const CONNECT: &str = "connect";
/// The `method` of a `connect` that is not HTTP. Its `path` is empty.
pub const TCP: &str = "TCP";
/// The privilege of writing under `.git`. It exists only in policies.
pub const GIT_WRITE: &str = "git_write";
/// The subcommand as which a task policy can refuse that any other has moved a branch, a tag or `HEAD`.
pub const GIT_MOVES_REF: &str = "update-ref";
/// The privilege of letting git reach a remote with the person's credentials, or one on a local path.
pub const GIT_REMOTE: &str = "git_remote";
/// The privilege of publishing a command's port on this machine's loopback.
pub const LISTEN: &str = "listen";
/// The privilege of using the file tools in a place outside the workspace.
pub const REACH: &str = "reach";
/// The privilege of removing a file with a command. Unlike the others, it binds only the layers that name it.
pub const REMOVE: &str = "remove";
/// The privilege of reading a file in which a credential was recognised.
pub const READ_SECRET: &str = "read_secret";
/// The values of its argument `kind`.
pub const SECRET_KINDS: [&str; 6] =
    ["private_key", "vendor_token", "url_password", "named_secret", "git_login", "unreadable"];
/// The privileges that a policy denies unless it has a rule for them. [`REMOVE`] is not one of these.
pub const PRIVILEGES: [&str; 6] = [CONNECT, GIT_WRITE, GIT_REMOTE, LISTEN, REACH, READ_SECRET];

/// The name under which a command's changes are shown and logged. Each is judged as one of the names above.
pub const KEEP_CHANGES: &str = "keep_changes";

/// The tool with which the model keeps its list of steps.
pub const UPDATE_PLAN: &str = "update_plan";
/// The tool that hands a task to a sub-agent.
pub const DELEGATE: &str = "delegate";
/// The tools that act on the agent's own conversation, and so mean nothing to another program.
pub const AGENT_TOOLS: [&str; 2] = [UPDATE_PLAN, DELEGATE];
/// How the result of an `update_plan` that ran begins. Each further line is a step.
pub const CHECKLIST: &str = "The plan:";

/// The privileges that the person's layers alone decide, and of which the policy model is not told.
pub const BEYOND_TASK_POLICY: [&str; 3] = [LISTEN, REACH, READ_SECRET];
