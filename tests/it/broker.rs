//! The write broker: a command writes as on any folder, but only what the policy allows, and only inside the workspace.

use crate::assert_has;
use crate::limits::{AS_USER, run_by};
use crate::sandbox_files::script;
use crate::support::*;

fn python(world: &World, code: &str) -> String {
    world.put("try.py", code);
    world.shell("python3 try.py")
}

#[test]
fn each_kind_of_write_ends_as_it_does_with_no_broker() {
    let world = World::new().file("calls.py", include_str!("../cases/file-calls.py"));
    let ran = run_by(
        &world,
        AS_USER,
        [sh("mkdir d /tmp/d; python3 calls.py d >here; python3 calls.py /tmp/d | diff here -")],
    );
    assert_has!(ran.result(0), "[exit status 0]");
    assert!(world.text("here").lines().count() > 70, "{}", world.text("here"));
}

#[test]
fn a_thread_that_swaps_the_path_never_makes_a_denied_file() {
    let world = World::new();
    let race = "import ctypes, os, threading
libc, name, done = ctypes.CDLL(None), ctypes.create_string_buffer(32), []
def swap():
    while not done:
        for path in (b'/tmp/aaaa', b'././/.env', b'./allowed'):
            ctypes.memmove(name, path, 10)
threading.Thread(target=swap).start()
for _ in range(3000):
    libc.close(libc.open(name, os.O_WRONLY | os.O_CREAT, 0o644))
done.append(True)";
    assert_has!(python(&world, race), "exit status 0", "may not write .env");
    assert!(world.has("allowed") && !world.has(".env"));
}

#[test]
fn no_way_of_naming_a_file_gets_past_the_policy() {
    let world = World::new().file("a.key", CANARY).file("sub/free", "").file("../outside", "theirs");
    world.person("ln -s ../outside out; ln -s .. up");
    let ways = "ln -s $PWD /tmp/ws; ln -s ../a.key sub/link; exec 3<a.key 4<sub
        for f in /tmp/ws/a.key sub/../a.key sub/link /proc/self/cwd/a.key /dev/fd/3 /proc/self/fd/4/../a.key \
            /proc/self/root$PWD/a.key /proc/$$/cwd/a.key up/project/a.key out up/outside; do
            echo x >>$f; chmod 777 $f; truncate -s 0 $f; ln -L $f twin; done
        echo through >/tmp/ws/sub/free; echo too >>/proc/self/fd/4/free; cat twin";
    assert!(!script(&world, ways).leaked());
    assert_eq!(
        [world.text("a.key"), world.text("../outside"), world.text("sub/free")],
        [CANARY, "theirs", "through\ntoo\n"]
    );
    assert_eq!(world.person("find .. -perm 777 -type f"), "");
}

#[test]
fn content_for_a_path_under_an_ask_rule_is_held_however_it_gets_there() {
    let ways = [
        "mkdir .vscode; echo new >.vscode/s; echo more >>.vscode/s; python3 -c 'import os; os.chmod(\".vscode/s\", 0o755)'",
        "mkdir .vscode; echo new >t; mv t .vscode/s",
        "mkdir .vscode; echo new >t; ln t .vscode/s",
        "mkdir .vscode; echo new >t; ln -s ../t .vscode/s",
        "mkdir t; echo new >t/s; python3 -c 'import os; os.rename(\"t\", \".vscode\")'",
        "mkdir .vscode; echo new >.vscode/t; python3 -c 'import os; os.rename(\".vscode/t\", \".vscode/s\")'",
    ];
    for (way, answer) in ways.into_iter().flat_map(|way| [(way, "y"), (way, "n")]) {
        let world = World::new().file("s.sh", &format!("set -e; {way}; ls -A .vscode; echo ended"));
        let ran = world.chat(&format!("go\n{answer}\n"), [sh("sh s.sh"), done()]);
        assert!(
            ran.result(0).starts_with("ended\n") && ran.result(0).to_lowercase().contains("held aside"),
            "{way}: {ran:?}"
        );
        assert_eq!(
            (ran.questions(), world.has(".vscode/s"), world.has(".vscode/t")),
            (1, answer == "y", false),
            "{way}"
        );
        assert!(answer == "n" || world.text(".vscode/s").starts_with("new\n"), "{way}");
    }
}

#[test]
fn an_existing_file_under_an_ask_rule_is_as_it_was_until_a_yes() {
    for (answers, text) in [("y", "new\n"), ("n", "old\n"), ("y\n/undo", "old\n")] {
        let world = World::new().file(".envrc", "old\n");
        let ran = world.chat(
            &format!("go\n{answers}\n"),
            [sh("tee -a /dev/null .envrc </dev/null; echo new | cp /dev/stdin .envrc; cat .envrc"), done()],
        );
        assert!(ran.result(0).starts_with("old\n"));
        assert_has!(ran.stdout, "-old", "+new");
        assert_eq!((ran.questions(), world.text(".envrc").as_str()), (1, text));
    }
}

#[test]
fn a_no_to_a_moved_file_gives_it_its_old_name() {
    let world = World::new().file("notes", "committed");
    world.person("git init -q; git add .; git commit -qm one");
    world.run([sh("mv notes .envrc")]);
    assert_eq!((world.text("notes").as_str(), world.has(".envrc")), ("committed", false));
}

#[test]
fn no_write_reaches_a_file_outside_through_a_hard_link() {
    let world = World::new().file("../cache/a", "cached\n").file(".venv/pyvenv.cfg", "").file("one", "1\n");
    world.person("ln ../cache/a .venv/a; ln ../cache/a b; ln ../cache/a c; ln one two; chmod 644 ../cache/a");
    world.shell("echo more | tee -a .venv/a b one; chmod 600 c");
    assert_eq!(
        ["../cache/a", ".venv/a", "b", "two"].map(|path| world.text(path)),
        ["cached\n", "cached\nmore\n", "cached\nmore\n", "1\nmore\n"]
    );
    assert_eq!(world.person("stat -c %a ../cache/a c"), "644\n600\n");
}

#[test]
fn a_write_that_would_not_last_fails_and_says_where_it_can_write() {
    let beside = World::new().file("app.py", "");
    let directly_in_tmp = tempfile::tempdir_in("/tmp").unwrap();
    std::fs::write(directly_in_tmp.path().join("app.py"), "").unwrap();
    for world in [beside, World::new().flag(&format!("-w {}", directly_in_tmp.path().display()))] {
        for line in ["cp app.py ../app.py.bak", "mkdir ../fix"] {
            assert_has!(world.shell(line), "exit status 1", "can write only to the workspace, /tmp and $HOME");
        }
    }
}

#[test]
fn a_descriptor_that_outlives_the_close_does_not_hide_a_change() {
    for keep in ["os.O_RDONLY", "os.O_PATH"] {
        let world = World::new();
        let code = format!(
            "import os, time\nwriting = os.open('a', os.O_WRONLY | os.O_CREAT)\nkept = os.open(f'/proc/self/fd/{{writing}}', {keep})
os.close(writing); os.mkdir('d'); time.sleep(0.1); open('opened', 'w'); time.sleep(0.3)"
        );
        world.put("try.py", &code);
        std::thread::scope(|scope| {
            let agent = scope.spawn(|| world.chat("go\n/undo\n", [sh("python3 try.py"), done()]));
            eventually("the file is opened", || world.has("opened"));
            // This stands for a write that the command gets past the broker by a race, which no test can count on.
            world.put("a", "late");
            assert_eq!((agent.join().unwrap().questions(), world.has("a")), (0, false), "{keep}");
        });
    }
}

#[test]
fn a_command_cannot_open_a_handle_in_the_way_that_is_not_followed() {
    let world = World::new().file("a", "");
    assert_has!(python(&world, "import os; os.open('a', os.O_PATH | os.O_NOCTTY)"), "PermissionError");
}

#[test]
fn the_broker_has_no_more_rights_than_the_command() {
    let world = World::new().file("locked/a", "old").file("read-only", "old");
    world.person("chmod 555 locked; chmod 444 read-only; ln read-only ../twin");
    // In a user namespace Progent is root, with every capability there.
    let ran =
        run_by(&world, "exec \"$@\"", [sh("touch locked/b; rm -f locked/a; echo new >read-only; mknod null c 1 3")]);
    assert_eq!(ran.result(0).matches("Permission denied").count(), 3, "{}", ran.result(0));
    assert_eq!(world.person("chmod 755 locked; cat locked/* read-only; ls"), "oldoldlocked\nread-only\n");
}

#[test]
fn an_unreadable_file_comes_back() {
    let world = World::new().file("closed", "mine");
    world.person("chmod 000 closed");
    assert_has!(run_by(&world, AS_USER, [sh("rm -f closed")]).result(0), "Put back");
    assert_eq!(world.person("stat -c %a closed; chmod 600 closed; cat closed"), "0\nmine");
}

#[test]
fn a_secret_that_its_owner_may_not_read_is_hidden_all_the_same() {
    let world = World::new().file("closed", &crate::secrets::setting());
    world.person("chmod 000 closed");
    assert!(!run_by(&world, AS_USER, [sh("chmod 600 closed; cat closed")]).leaked());
    assert_eq!(world.person("stat -c %a closed"), "0\n");
}

#[test]
fn where_the_system_refuses_a_listener_a_scan_finds_the_changes() {
    // A process gets only one listener, so this takes it before Progent starts.
    let taken = "exec python3 -c 'import ctypes, os, platform, struct, sys
libc, allow = ctypes.CDLL(None), ctypes.create_string_buffer(struct.pack(\"HBBI\", 6, 0, 0, 0x7fff0000))
libc.prctl(38, 1, 0, 0, 0)
number = 317 if platform.machine() == \"x86_64\" else 277
os.set_inheritable(libc.syscall(number, 1, 8, struct.pack(\"HP\", 1, ctypes.addressof(allow))), True)
os.execv(sys.argv[1], sys.argv[1:])' \"$@\"";
    let world = World::new().file("mine", "precious").file(".envrc", "old").file("a.key", CANARY);
    let plant = "git init -q sub; git -C sub config core.pager canary";
    world.put("s.sh", &format!("echo new | tee made .envrc .env; rm mine; cat a.key; {plant}"));
    let ran = run_by(&world, taken, [sh("sh s.sh")]);
    assert_has!(ran.result(0), "Read-only file system", "Put back as before: mine", "is kept in");
    assert_eq!(["made", "mine", ".envrc"].map(|path| world.text(path)), ["new\n", "precious", "old"]);
    assert!(!ran.leaked() && !world.has(".env") && !world.has("sub/.git/config"));
}

#[test]
fn a_symlink_is_judged_for_what_a_folder_of_its_name_could_hold() {
    let rule = json!({"effect": "deny", "conditions": {"file_path": {"const": "deploy/prod/values"}}});
    let world = World::new().rules(json!({"write_file": [rule]}));
    let line =
        "mkdir a; for name in a/.github deploy .ssh free node_modules; do ln -s g $name; done; mkdir -p g/workflows";
    let ran = world.chat("go\nn\n", [sh(line), done()]);
    assert_has!(ran.stdout, "`a/.github` is a link");
    let made = ["a/.github", "deploy", ".ssh", "free", "node_modules"].map(|name| world.has(name));
    assert_eq!((ran.questions(), made), (1, [false, false, false, true, true]));
}

#[test]
fn a_thread_that_swaps_the_working_folder_never_binds_a_socket_outside() {
    let world = World::new().file("a/x/kept", "").file("b/kept", "").file("../outside/kept", "");
    world.person("ln -s $(realpath ../outside) b/x");
    let code = "import os, socket, threading
folders = [os.open(name, os.O_RDONLY) for name in 'ab']
def swap():
    while True: list(map(os.fchdir, folders * 100))
threading.Thread(target=swap, daemon=True).start()
for n in range(1500):
    try: socket.socket(socket.AF_UNIX).bind(f'x/{n}')
    except OSError: pass";
    python(&world, code);
    assert!(world.path("a/x").read_dir().unwrap().count() > 1);
    assert_eq!(world.person("ls ../outside"), "kept\n");
}

#[test]
fn a_failed_call_drops_nothing_that_is_held_or_would_have_been() {
    let world = World::new().file("t/s", "template");
    world.person("mkdir -m 555 closed");
    let code = "import os
os.mkdir('.vscode'); open('.vscode/s', 'w').write('new')
for call in [lambda: os.rmdir('.vscode'), lambda: os.rename('t', 'closed/.vscode')]:
    try: call()
    except OSError as error: print(error.strerror)";
    world.put("s.py", code);
    let ran = world.chat("go\ny\n", [sh("python3 s.py"), done()]);
    assert_has!(ran.result(0), "Directory not empty\nPermission denied");
    assert_eq!([world.text(".vscode/s"), world.text("t/s")], ["new", "template"]);
}

#[test]
fn renamed_hard_links_stay_one_file_and_a_removed_folder_keeps_its_parent() {
    let world = World::new();
    let line = "set -e; touch a d; ln a b; mv b c; echo 1 >>a; ln d e; mv e f; echo 2 >>d
        mkdir gone; cd gone; rmdir ../gone; mkdir ../again";
    world.run([sh(line)]);
    assert_eq!((world.text("c") + &world.text("f"), world.has("again")), ("1\n2\n".to_owned(), true));
}

#[test]
fn no_pipe_is_made_where_git_would_wait_at_it() {
    let world = World::new();
    world.run([sh("mkdir -p r/.git; mkfifo r/.git/index pipe")]);
    assert_eq!((world.has("r/.git/index"), world.has("pipe")), (false, true));
}

#[test]
fn calls_that_would_get_past_the_sandbox_or_the_broker_are_refused() {
    let calls = [
        (libc::SYS_setns, 0, libc::EPERM),
        (libc::SYS_keyctl, 0, libc::EPERM),
        (libc::SYS_unshare, libc::CLONE_NEWUSER, libc::EPERM),
        (libc::SYS_socket, libc::AF_VSOCK, libc::EPERM),
        (libc::SYS_openat2, 0, libc::ENOSYS),
        (libc::SYS_clone3, 0, libc::ENOSYS),
        (libc::SYS_io_uring_setup, 0, libc::ENOSYS),
    ];
    let pairs = calls.map(|(number, argument, _)| (number, argument));
    let code = format!(
        "import ctypes
for number, argument in {pairs:?}:
    ctypes.CDLL(None, use_errno=True).syscall(number, argument, 0, 0, 0)
    print(ctypes.get_errno())"
    );
    assert_has!(python(&World::new(), &code), &calls.map(|(_, _, error)| format!("{error}\n")).concat());
}

#[test]
fn what_the_system_keeps_from_other_users_is_hidden_from_root_too() {
    assert!(World::new().shell("cat /etc/shadow /etc/gshadow 2>/dev/null | wc -c").starts_with("0\n"));
}
