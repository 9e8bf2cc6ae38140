//! A Vite app with a `.env`, opened in Chromium on the host.

use std::process::Stdio;

use crate::assert_has;
use crate::support::*;

/// Prints what the page shows, at first and after a change, and whether it was changed without a reload.
const BROWSER: &str = "import { chromium } from 'playwright-core';
import fs from 'node:fs';
const [url, executablePath] = process.argv.slice(2);
const browser = await chromium.launch({ executablePath, args: ['--disable-gpu', '--disable-quic'] });
const page = await browser.newPage();
const connected = page.waitForEvent('console', message => message.text().includes('[vite] connected'));
await page.goto(url);
await connected;
console.log(await page.getByText('first').textContent());
await page.evaluate(() => { window.kept = true; });
fs.writeFileSync('../opened', '');
console.log(await page.getByText('second').textContent(), await page.evaluate(() => window.kept));
await browser.close();
";

const MAIN: &str = "document.body.textContent = 'first ' + import.meta.env.VITE_GREETING;\nimport.meta.hot.accept();\n";

#[test]
#[ignore = "run by scripts/projects"]
fn the_page_and_its_hot_reload_work_in_a_browser() {
    let world = World::new()
        .file("package.json", r#"{"type": "module", "scripts": {"dev": "vite"}}"#)
        .file("index.html", "<body><script type='module' src='/main.js'></script></body>")
        .file("main.js", MAIN)
        .file(".env", &format!("VITE_GREETING={CANARY}\n"))
        .file("../browser/package.json", "{}")
        .file("../browser/open.mjs", BROWSER);
    // In the test's own environment, which has the settings for the registry.
    for (folder, package) in [("project", "vite@7"), ("browser", "playwright-core@1")] {
        let mut npm = std::process::Command::new("npm");
        let ran = finish(npm.args(["install", package]).current_dir(world.outside(folder)), "");
        assert_eq!(ran.status, 0, "{ran:?}");
    }
    let (folder, opened) = (world.outside("browser"), world.outside("opened"));
    let browser = std::sync::Mutex::new((world.program("bash"), None));
    let endpoint = Endpoint::with(move |request| {
        let (results, (command, child)) = (said(request, "tool").join("\n"), &mut *browser.lock().unwrap());
        if let Some(child) = child.take() {
            return Step::text(
                String::from_utf8(std::process::Child::wait_with_output(child).unwrap().stdout)
                    .unwrap()
                    .replace(CANARY, "greeting"),
            );
        }
        match results.split_once("user's machine at ") {
            None if results.is_empty() => {
                Step::call("run_command", json!({"command": "npm run dev --no-update-notifier", "background": true}))
            }
            None if results.len() < 3000 => Step::call("command_output", json!({"id": "1"})),
            None => Step::text(results),
            Some((_, rest)) => {
                let line = format!("node open.mjs {} $(command -v chromium)", rest.split(',').next().unwrap());
                *child = Some(command.args(["-c", &line]).current_dir(&folder).stdout(Stdio::piped()).spawn().unwrap());
                eventually("the page is opened", || opened.exists());
                sh("sed -i s/first/second/ main.js")
            }
        }
    });
    let ran = world.against(&endpoint, &[], "/reveal .env\ngo\n");
    assert_has!(ran.stdout, "is published", "first greeting", "second greeting true");
    assert_eq!((ran.questions(), ran.leaked()), (0, false));
}
