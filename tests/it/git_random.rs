//! Random git commands leave the same refs, index and files through the sandbox as without it.

use crate::support::*;

const SEEDS: u64 = 6;
const COMMANDS: usize = 40;
/// With fixed dates, the same commands make the same ids.
const DATES: &str = "export GIT_AUTHOR_DATE='1700000000 +0000' GIT_COMMITTER_DATE='1700000000 +0000' GIT_EDITOR=true";
const STATE: &str =
    "git fsck --no-dangling; git for-each-ref; cat .git/HEAD; git stash list --format='%H %gs'; git ls-files -s -t
    git status; git config --local -l | sort; find . -name .git -prune -o -type f -print | sort | xargs -r md5sum";

/// `F` stands for a file, `B` for a branch, `R` for a commit and `N` for a number.
const FORMS: [&str; 44] = [
    "echo N >> F",
    "echo N >> F; git add F",
    "echo N > F; git add -A; git commit -qm N",
    "echo N >> F; git add -A; git commit -qm N",
    "git commit -qam N",
    "git commit -q --amend -m N",
    "chmod +x F; git add F",
    "git add -N F",
    "git rm -qf F",
    "git rm -q --cached F",
    "git mv F F",
    "git restore F",
    "git restore --staged F",
    "git update-index --assume-unchanged F",
    "git switch -q B",
    "git switch -q -",
    "git switch -qc B",
    "git switch -qC B R",
    "git checkout -q --detach R",
    "git branch -D B",
    "git branch -M B",
    "git branch -u B",
    "git tag -f tN R",
    "git tag -fam N v",
    "git notes add -fm N",
    "git reset -q R",
    "git reset -q --soft R",
    "git reset -q --hard R",
    "git merge -q B",
    "git merge -q --squash B",
    "git rebase -q B",
    "git rebase -q --apply B",
    "git cherry-pick R R",
    "git revert --no-edit R",
    "git add -A; git rebase --continue || git cherry-pick --continue || git commit -qm N",
    "git rebase --abort || git cherry-pick --abort || git merge --abort || git revert --abort",
    "git stash -q",
    "git stash -qu",
    "git stash pop -q",
    "git stash drop -q",
    "git clean -fdq",
    // The fixed dates are old, and Progent never shortens a real reflog.
    "git -c gc.reflogExpire=never -c gc.reflogExpireUnreachable=never gc -q",
    "git pack-refs --all",
    "git status",
];

fn command(random: &mut fastrand::Rng) -> String {
    let form = random.choice(FORMS).unwrap();
    let mut word = |word: &str| match word.trim_end_matches(';') {
        "F" => word.replace('F', random.choice(["a", "b", "d/c", "d/e"]).unwrap()),
        "B" => word.replace('B', random.choice(["main", "x", "y", "x/z"]).unwrap()),
        "R" => word.replace('R', random.choice(["HEAD~", "HEAD~2", "main", "x", "y", "ORIG_HEAD"]).unwrap()),
        "N" | "tN" => word.replace('N', &random.u8(..4).to_string()),
        _ => word.to_owned(),
    };
    format!("{DATES}; mkdir -p d; {}", Vec::from_iter(form.split(' ').map(&mut word)).join(" "))
}

#[test]
fn random_commands_end_alike_inside_and_outside() {
    let seeds = std::env::var("GIT_SEEDS").map_or(SEEDS, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        let mut random = fastrand::Rng::with_seed(seed);
        let lines = Vec::from_iter((0..COMMANDS).map(|_| command(&mut random)));
        let [inside, outside] =
            [(); 2].map(|()| World::new().rules(json!({"remove": [{"priority": 0, "effect": "allow"}]})));
        for world in [&inside, &outside] {
            world.person(&format!("{DATES}; git init -q; mkdir d; for f in a b d/c; do echo 0 > $f; git add .; git commit -qm $f; done; git branch x HEAD~"));
        }
        // Each part is a run of its own, so that what was carried back is also what the next copy starts from.
        for part in lines.chunks(COMMANDS / 4) {
            // The number keeps two lines from being taken for a model that repeats itself.
            let ran = inside.run(part.iter().enumerate().map(|(number, line)| sh(&format!("{line} # {number}"))));
            part.iter().for_each(|line| drop(outside.person(&format!("{line}; true"))));
            let told = Vec::from_iter(part.iter().map(|line| &line[DATES.len()..]).zip(ran.results()));
            assert_eq!(inside.person(STATE), outside.person(STATE), "seed {seed}: {told:#?}");
        }
    }
}
