//! How large a shell line may be.

/// The longest line that is read, in bytes.
pub const MAX_BYTES: usize = 256 * 1024;
/// The most words and operators in one piece of shell text.
pub const MAX_TOKENS: usize = 50_000;
/// How deep blocks, expansions and wrappers may nest, all counted together.
pub const MAX_DEPTH: usize = 32;
/// How deep `case` may nest. The grammar backtracks there, so each level can double the time.
pub const MAX_CASE_DEPTH: usize = 3;
/// The most commands listed for one line, and the most redirects.
pub const MAX_COMMANDS: usize = 1000;
/// The most folders that may be in force at one point, and the deepest `pushd` stack.
pub const MAX_FOLDERS: usize = 16;
