//! Tests through the binary, against a scripted endpoint. They share one test program, which keeps builds quick.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "a test fails by panicking")]

mod agent;
mod architecture;
mod audit;
mod background;
mod check;
mod commands;
mod context;
mod conversations;
mod daily;
mod endurance;
mod eval;
mod git;
mod git_layouts;
mod git_remotes;
mod hook;
mod inspect;
mod library;
mod mcp;
mod mcp_client;
mod mcp_peers;
mod network;
mod outside;
mod projects;
mod repl;
mod sandbox_files;
mod servers;
mod settings;
mod support;
mod task_policy;
mod tool_calls;
mod toolchains;
mod tutorial;
mod undo;
mod updates;
mod wires;
