//! Lines, and what each must split into.

use std::path::Path;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::limits::{MAX_BYTES, MAX_COMMANDS, MAX_DEPTH, MAX_TOKENS};
use super::*;

fn read(line: &str) -> Line {
    let is_dir = |path: &Path| ["/w", "/w/sub", "/w/sub/..", "/w/sub/deep"].iter().any(|dir| path == Path::new(dir));
    split(line, Path::new("/w"), &is_dir)
}

fn texts(line: &Line) -> Vec<&str> {
    line.commands.iter().map(|command| command.text.as_str()).collect()
}

fn without_doubt(source: &str) -> Line {
    let line = read(source);
    assert_eq!(line.doubts, [], "{source}");
    line
}

#[test]
fn commands_have_a_canonical_spelling() {
    let cases: &[(&str, &[&str])] = &[
        ("", &[]),
        ("# note", &[]),
        (r#""git"   'commit' -m "a b" 2>/dev/null"#, &["git commit -m 'a b'"]),
        ("g\\it; $'\\x67it'; gi\\\nt", &["git", "git", "git"]),
        ("x '--opt=x' 'a@b' 'HEAD~1' 'a,b' '%' '+' 'é' 'a#'", &["x --opt=x a@b HEAD~1 a,b % + é a#"]),
        (r#"x "" "it's" \* "~" "{a,b}" \#"#, &[r"x '' 'it'\''s' '*' '~' '{a,b}' '#'"]),
        (r#"x "$a/b" *.rs ~/c {a,b} ${d:-e}"#, &[r#"x "$a/b" *.rs ~/c {a,b} ${d:-e}"#]),
        ("[ -f a ] && b || c & d | e |& f", &["[ -f a ]", "b", "c", "d", "e", "f"]),
        ("PATH=x", &["PATH=x"]),
        (r#"A="b c" B= ls C=d"#, &["A='b c' B= ls C=d", "ls C=d"]),
        ("'A=b' c", &["'A=b' c"]),
        ("/usr/bin/env A=1 git log", &["/usr/bin/env A=1 git log", "env A=1 git log", "git log"]),
        ("echo if then } done", &["echo if then } done"]),
        ("command -v git", &["command -v git"]),
        ("bash -e build.sh", &["bash -e build.sh"]),
        ("find . -exec a {} + -exec b \\;", &["find . -exec a {} + -exec b ';'", "a {}", "b"]),
        ("echo '$(a)' \"\\$(b)\" # $(c)", &["echo '$(a)' '$(b)'"]),
        ("python - <<'EOF'\nprint('$(a)`')\nEOF", &["python -"]),
        ("cat <<A <<-B; c\na\nA\n\tb\n\tB\nd", &["cat", "c", "d"]),
    ];
    for (source, expected) in cases {
        assert_eq!(texts(&without_doubt(source)), *expected, "{source}");
    }
    assert_eq!(quote(&["git", "commit", "-m", "a b", ""]), "git commit -m 'a b' ''");
}

#[test]
fn commands_list_their_assignments_and_words() {
    let line = read("A=1 env B=2 ls $x");
    let parts: Vec<_> = line.commands.iter().map(|command| (command.assignments.join(" "), command.wraps)).collect();
    assert_eq!(parts, [("A".into(), true), ("B".into(), true), (String::new(), false)]);
    assert_eq!(line.commands[2].words, [Some("ls".into()), None]);
    assert_eq!(read("xargs rm").commands[1].words, [Some("rm".into()), None]);
}

/// Each of these runs `hit`.
const HIDDEN: &[&str] = &[
    "(hit)",
    "( (hit) )",
    "{ hit; }",
    "! hit",
    "time -p { hit; }",
    "if a; then b; elif c; then d; else hit; fi",
    "for i in a b; do hit; done",
    "for i in $(hit)\ndo a; done",
    "for ((i = 0; i < 1; i++)); do hit; done",
    "until hit; do a; done",
    "case a in (b|c) d;; a) hit;& *) esac",
    "(case a in $(hit)) ;; esac)",
    "echo $(case a in a) hit;; esac)",
    "f() { hit; }; f",
    "function f { hit; }; f",
    "coproc hit",
    "coproc n { hit; }",
    "echo \"a $(echo \"$(hit)\")\"",
    "echo `echo \\`hit\\``",
    "echo \"$\\\n(hit)\"",
    "echo $(# )\nhit)",
    "echo a#b; hit",
    "echo # \\\nhit",
    "echo \\$'\\'; hit #'",
    "echo $'\\''; hit #'",
    ">&-hit",
    "cat <(hit) >(a)",
    "cat < <(hit)",
    "a=$(hit)",
    "a=(b $(hit) # c\n)",
    "a[1 + $(hit)]=b",
    "a[1<<2]=b\nhit\n",
    "declare a=(`hit`)",
    "cat <<E\n'$(hit)'\nE",
    "cat <<E\nE\\\n\nhit\n",
    "cat <<'E'\n\\\nE\nhit\n",
    "cat <<E $(hit)\nE",
    "cat <<< $(hit)",
    "echo ${a:-$(hit)} \"${a:-'b'}\"",
    "echo \"${a:-\"$(hit)\"}\"",
    "echo ${a[$(hit)]}",
    "echo $((1 << $(hit)))",
    "echo $[`hit`]",
    "(( $(hit) ))",
    "[[ a =~ ^(a|b)$ && -n $(hit) ]]",
    "env -i -u A -- B=c hit",
    "env -S 'A=b \"hit\"'",
    "env -C sub - hit",
    "timeout -k 1 --signal=KILL 5s hit",
    "nice -n 5 nice -5 nohup stdbuf -oL setsid -w hit",
    "a | time -f %e hit",
    "command -p builtin exec -a b hit",
    "sudo -u me A=b hit",
    "xargs -0 -n1 hit",
    "xargs -I{} sh -c hit _ {}",
    "find . -name '*.c' -execdir hit \\;",
    "eval 'a;' hit",
    "trap hit EXIT",
    "bash -o pipefail -lc 'sh -c -- hit'",
    "sh <<'E'\nhit\nE",
    "bash -s a <<< hit",
    "flock lock -c hit",
];

#[test]
fn hidden_commands_are_found() {
    for source in HIDDEN {
        assert!(texts(&without_doubt(source)).contains(&"hit"), "{source}");
    }
}

#[test]
fn ordinary_lines_raise_no_doubt() {
    for message in ["it's", "a \"b", "1) c (d", "`e", "$(f) && g\n\n# h", "i[$(j)] \\"] {
        let line = without_doubt(&format!("git add -A && git commit -m \"$(cat <<'EOF'\n{message}\nEOF\n)\" && ls"));
        assert_eq!(line.commands.len(), 4, "{message}");
    }
    for source in [
        "cd sub && ls 2>&1 | wc -l",
        "set -euo pipefail\nsource .venv/bin/activate && pytest -q > out.txt",
        "while IFS= read -r f; do n=$((n + 1)); echo \"${f%.*} ${#f} ${a[@]} ${f//$'\\t'/ }\"; done < list",
        "for d in */; do (cd \"$d\" && make); done > log",
        "export A=\"$PWD/b\"; awk '{print $(NF)}' c | sort -u \\\n  | head",
        "find \"$dir\" -name '*.rs' -print0 | xargs -0 grep -n 'a$'",
        "if [[ -f a && $b == c* ]]; then echo \"$? $$ costs 5$\"; fi",
        "cat > a.sh <<EOF\necho \"it's $HOME\" \\$(b)\nEOF\n",
        "sh -c 'make &>/dev/null'",
        "git show HEAD@{1}^ stash@{0}; bash --version; env; time make",
    ] {
        without_doubt(source);
    }
}

#[test]
fn redirects_are_resolved_against_the_working_folder() {
    let cases = [
        ("a >f >>g <h 2>|i &>j &>>k >&l", ">f >g <h >i >j >k >l"),
        ("a <>f", "<f >f"),
        ("a 2>&1 >&- 3<&0 >/dev/null >/dev/stderr </dev/stdin <<<b > >(c)", ""),
        (">'a b'; { c; } >../d; {fd}>e", ">a b >../d >e"),
        ("a 99999999999>f", ">f"),
        ("cd x && a >f", ">x/f"),
        ("cd x; a >f", ">f >x/f"),
        ("cd x || a >f", ">f"),
        ("cd x || exit 1; a >f", ">x/f"),
        ("! cd x && a >f", ">f"),
        ("cd sub; cd deep; a >f", ">sub/deep/f"),
        ("cd sub; cd ..; a >f", ">f"),
        ("rmdir sub; cd sub; a >f", ">f >sub/f"),
        ("cd sub <g; a >f", "<g >f >sub/f"),
        ("(cd sub); cd sub | b; cd sub & c $(cd sub) >f", ">f"),
        ("{ cd sub; } >f; a >g", ">f >g >sub/g"),
        ("if cd x; then a >f; else a >g; fi", ">x/f >g"),
        ("pushd sub; echo >f; popd; a >g", ">sub/f >g"),
        ("command cd x && eval 'cd y' && a >f", ">x/y/f"),
        ("env cd x && sh -c 'cd y' && a >f", ">f"),
        ("env -C x sh -c 'a >f' >g", ">g >x/f"),
        ("cd $x; a >/w/f; cd /w/y && a >g", ">f >y/g"),
        ("exit; a >f", ">f"),
        ("export A=b; cd sub\na >f", ">sub/f"),
        ("echo $((1/0)); cd x || exit\na >f", ">f >x/f"),
    ];
    for (source, expected) in cases {
        let show = |redirect: &Redirect| {
            format!("{}{}", if redirect.write { '>' } else { '<' }, redirect.path.strip_prefix("/w").unwrap().display())
        };
        let found: Vec<_> = without_doubt(source).redirects.iter().map(show).collect();
        assert_eq!(found.join(" "), expected, "{source}");
    }
}

#[test]
fn what_is_not_understood_is_a_doubt() {
    for source in [
        "echo 'a",
        "echo $(a",
        "if a; then",
        "a\0b",
        "cat <<E\na",
        "$a",
        "$(a) b",
        "gi? a",
        "{git,commit}",
        "~/a",
        "a >$b",
        "a >*.c",
        "a >~/b",
        "a >&'$(b)'",
        "a <f >/dev/stdin",
        "cd $a; b >c",
        "cd; b >c",
        "cd - && b >c",
        "CDPATH=/ cd etc && b >c",
        "for i in 1 2; do a >b; cd sub; done",
        "f() { cd sub; }; f; a >b",
        "f() { a >b; }; cd sub; f",
        "cd() { :; }; cd sub; a >b",
        "eval \"$a\"",
        "sh -c \"$a\"",
        "a | sh",
        "a | bash /dev/stdin",
        "sh <<E\n$a\nE",
        "sh <<<a <b",
        "source <(a)",
        "env --new a",
        "env $a b",
        "env -S '${A} b'",
        "timeout $t a",
        "xargs env",
        "xargs -I% sh -c 'a %'",
        "find . -exec {} \\;",
        "find . $a b \\;",
        "alias a=b",
        "hash -p /bin/rm ls",
        "shopt -s lastpipe",
        "PS4='$(a)'; set -x; b",
        "for PATH in .; do ls; done",
        "echo ${a@P}",
        "echo ${ a; }",
        "echo \"${a:-'$(b)'}\"",
        "echo \"${a:-\"$\"(b)}\"",
        "echo ${a:-<(b)}",
        "a=([<(b)])",
        "echo $((a) )",
        "a='b[$(c)]'; echo $((a))",
        "[[ 'a[$(b)]' -eq 0 ]]",
        "printf -v 'a[$(b)]' c",
        "echo $(cat <<E\nE)\na\nE\n)",
        "sh -c '((a))'",
        "sh -c '[[ a || b ]]'",
        "sh -c 'a &>/dev/null b'",
    ] {
        assert!(!read(source).doubts.is_empty(), "{source}");
    }
}

#[test]
fn limits_hold_on_a_small_stack() {
    let nests = [
        ("( ", " )"),
        ("{ ", "; }"),
        ("a $(", ")"),
        ("a \"${b:-", "}\""),
        ("a $((", "))"),
        ("if a; then ", "; fi"),
        ("f() { ", "; }"),
        ("case a in a) ", " ;; esac"),
        ("case a in a) ", " | ;; esac"),
        ("coproc f() ", ""),
        ("env ", ""),
        ("eval ", ""),
        ("a=(", ")"),
    ];
    let check = move || {
        for (open, close) in nests {
            for count in (1..=MAX_DEPTH + 1).chain([5000]) {
                let line = read(&format!("{}a{}", open.repeat(count), close.repeat(count)));
                assert!(count <= MAX_DEPTH || !line.doubts.is_empty(), "{open}");
            }
        }
        let redirects = (0..=MAX_COMMANDS).map(|n| format!(">{n} ")).collect();
        for source in ["a".repeat(MAX_BYTES + 1), "a;".repeat(MAX_COMMANDS + 1), "a ".repeat(MAX_TOKENS + 1), redirects]
        {
            assert!(!read(&source).doubts.is_empty());
        }
    };
    std::thread::Builder::new().stack_size(2 << 20).spawn(check).unwrap().join().unwrap();
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn splicing_lines_never_panics(
        first in prop::sample::select(HIDDEN),
        second in prop::sample::select(HIDDEN),
        noise in "[ -~\né]{0,4}",
        cut in 0..40_usize,
    ) {
        let (head, tail) = first.split_at(cut.min(first.len()));
        read(&[head, &noise, second, tail].concat());
    }

    #[test]
    fn quoted_words_read_back(words in prop::collection::vec("[ -~\né]{0,6}", 0..4)) {
        let words: Vec<_> = std::iter::once("a").chain(words.iter().map(String::as_str)).collect();
        let line = read(&quote(&words));
        prop_assert_eq!(&line.commands[0].text, &quote(&words));
        prop_assert_eq!(&line.commands[0].words, &words.iter().map(|word| Some(word.to_string())).collect::<Vec<_>>());
    }
}

/// The text of an argument vector.
fn quote(words: &[&str]) -> String {
    let args: Vec<_> = words.iter().map(|word| super::text::Arg::literal(word)).collect();
    super::text::join(&[], &args)
}
