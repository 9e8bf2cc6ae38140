//! Gives pnpm a private store under the path of the person's own.
//!
//! Pnpm notes the store's path in `node_modules`, and refuses to go on with a store at any other.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::common::state::make_private_dir;
use crate::sandbox::Mounts;
use crate::sandbox::system::find_program;

/// Pnpm reads the first up to version 10, and the second since.
pub const RC: &str = ".config/pnpm/rc";
pub const YAML: &str = ".config/pnpm/config.yaml";

/// Where the person's pnpm keeps its store for the project at `root`. `settings` are their own files' texts.
pub fn store(root: &Path, settings: &[String]) -> Option<PathBuf> {
    if find_program("pnpm", root).is_none() && !root.join("pnpm-lock.yaml").exists() {
        return None;
    }
    let home = std::env::home_dir()?;
    let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
    let in_files = settings.iter().flat_map(|text| text.lines()).find_map(|line| {
        let (key, value) = line.split_once(['=', ':'])?;
        ["store-dir", "storeDir"].contains(&key.trim()).then(|| value.trim().trim_matches(['"', '\'']).to_owned())
    });
    if let Some(chosen) = variable("pnpm_config_store_dir").or(variable("npm_config_store_dir")).or(in_files) {
        return Some(chosen.strip_prefix("~/").map_or(root.join(&chosen), |below| home.join(below)));
    }
    let data = variable("XDG_DATA_HOME").map_or(home.join(".local/share"), PathBuf::from);
    let usual = variable("PNPM_HOME").map_or(data.join("pnpm"), PathBuf::from).join("store");
    let device = |path: &Path| path.ancestors().find_map(|above| above.metadata().ok()).map(|found| found.dev());
    if device(&usual) == device(root) {
        return Some(usual);
    }
    // Hard links cannot cross disks, so pnpm then takes the highest folder of the project's disk that it can write.
    let is_fit = |folder: &&Path| {
        device(folder) == device(root) && rustix::fs::access(*folder, rustix::fs::Access::WRITE_OK).is_ok()
    };
    Some(root.ancestors().filter(is_fit).last()?.join(".pnpm-store"))
}

/// The line that makes the file `name` choose that store.
pub fn setting(name: &str, store: &Path) -> String {
    match name {
        YAML => format!("storeDir: {}\n", serde_json::json!(store.to_string_lossy())),
        _ => format!("store-dir={}\n", store.display()),
    }
}

/// Mounts the folder `private` at `store`, unless commands can write there anyway.
pub fn mount(store: &Path, private: &Path, base: &Mounts, shown: &mut Mounts) -> io::Result<()> {
    let all = Mounts([base.0.clone(), shown.0.clone()].concat());
    // No mount point can be made in a folder that is shown read-only, as pnpm's own is if it lies on PATH.
    if all.lets_write(store) || all.is_bound(store) && std::fs::create_dir_all(store).is_err() {
        return Ok(());
    }
    make_private_dir(private)?;
    shown.share_as(private, store);
    Ok(())
}
