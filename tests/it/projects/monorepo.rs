//! A signed commit with an LFS file, pushed over SSH from a monorepo's subfolder.

use crate::assert_has;
use crate::git::repository;
use crate::git_remotes::{origin_over_ssh, sign_with_ssh};
use crate::support::*;

#[test]
#[ignore = "needs Git LFS"]
fn a_signed_commit_with_an_lfs_file_is_pushed_over_ssh_after_one_question() {
    let world = repository().file("services/api/main.py", "").flag("-w services/api");
    world.put("../bin/git-lfs-transfer", include_str!("../../peers/lfs_transfer.py"));
    world.person("chmod +x ../bin/*; git lfs install; git lfs track '*.bin'; git add -A; git commit -qm lfs");
    sign_with_ssh(&world);
    origin_over_ssh(&world);
    let lines = ["seq 1000 > model.bin && git add -A && git commit -m model", "git push -u origin main"];
    let ran = world.chat("go\ny\n", lines.map(sh).into_iter().chain([done()]));
    assert!(ran.results().iter().all(|result| result.ends_with("[exit status 0]")), "{:#?}", ran.results());
    assert_eq!(ran.questions(), 1);
    let shown = world.person("cd ../origin.git; git verify-commit main && git show main:a main:services/api/model.bin");
    assert_has!(shown, "one\n", "oid sha256:");
    assert_eq!(world.text("../uploaded"), world.text("services/api/model.bin"));
}
