//! Recognises credentials in a text. Pure.
//!
//! A file that is wrongly hidden breaks a build, so each rule goes by an exact form and none by entropy. The prefixes and
//! lengths of the vendors' tokens are those that gitleaks publishes.

use std::path::Path;
use std::sync::{LazyLock, OnceLock};

use aho_corasick::{AhoCorasick, MatchKind};
use regex_automata::meta::Regex;
use regex_automata::util::syntax;
use regex_automata::{Anchored, Input};

use super::named::{self, is_placeholder};
use crate::common::state::hex_digest;

/// Stands for a credential's value.
pub type Digest = String;

/// What a token starts with, in lower case, and its whole form.
const VENDORS: [(&str, &str); 25] = [
    ("ghp_ gho_ ghu_ ghs_ ghr_", r"gh[pousr]_[A-Za-z0-9]{36,}"),
    ("github_pat_", r"github_pat_\w{50,}"),
    ("glpat- gldt- glrt-", r"gl(?:pat|dt|rt)-[\w-]{20,}"),
    ("npm_", r"npm_[A-Za-z0-9]{36,}"),
    ("pypi-ag", r"pypi-Ag[\w-]{50,}"),
    ("rubygems_", r"rubygems_[a-f0-9]{48}"),
    ("dckr_pat_", r"dckr_pat_[\w-]{27,}"),
    ("akia asia", r"A[KS]IA[A-Z0-9]{16}\b"),
    ("aiza", r"AIza[\w-]{35}"),
    ("gocspx-", r"GOCSPX-[\w-]{28}"),
    ("ya29.", r"ya29\.[\w-]{40,}"),
    ("xox", r"xox[abeprs]-[0-9]+-[A-Za-z0-9-]{20,}"),
    ("hooks.slack.com/", r"hooks\.slack\.com/(?:services|workflows)/[A-Za-z0-9/]{43,}"),
    ("sk_live_ rk_live_ sk_test_", r"[sr]k_(?:live|test)_[A-Za-z0-9]{16,}"),
    ("sk-", r"sk-(?:(?:proj|svcacct|admin|ant|or)-[\w-]{32,}|[A-Za-z0-9]{32,})"),
    ("hf_", r"hf_[A-Za-z0-9]{34}\b"),
    ("sg.", r"SG\.[\w-]{22}\.[\w-]{43}"),
    ("dop_v1_", r"dop_v1_[a-f0-9]{64}"),
    ("hvs.", r"hvs\.[\w-]{24,}"),
    ("dp.pt.", r"dp\.pt\.[A-Za-z0-9]{40,}"),
    ("shpat_ shpss_", r"shp(?:at|ss)_[a-fA-F0-9]{32}"),
    ("atlasv1.", r"atlasv1\.[\w=-]{60,}"),
    ("lin_api_", r"lin_api_[A-Za-z0-9]{40}"),
    ("age-secret-key-1", r"AGE-SECRET-KEY-1[A-Z0-9]{58}"),
    ("private-lines:", r"Private-Lines: [0-9]+\s+[A-Za-z0-9+/=]{40,}"),
];
/// These are full of words such as `token` and `password` that name no credential.
const PROSE_OR_CODE: &str = "c cc cjs clj cpp cs css dart ex exs go h hpp hs htm html java js jsx kt lua m map md mdx mjs php pl pm \
    py pyi pyx rb rs rst scala scss sql svelte svg swift ts tsx vue zig";
/// The longest credential, which is a private key.
const MAX_BYTES: usize = 16 << 10;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Credential {
    pub kind: &'static str,
    pub digest: Digest,
}

impl Credential {
    pub fn new(kind: &'static str, value: &[u8]) -> Self {
        // Git may have changed the line ends.
        let value = Vec::from_iter(value.iter().copied().filter(|byte| !byte.is_ascii_whitespace()));
        Self { kind, digest: hex_digest(&value)[..32].to_owned() }
    }
}

#[derive(Clone, Copy)]
enum Rule {
    PrivateKey,
    Url,
    Named,
    /// With its place in [`VENDORS`].
    Vendor(usize),
}

/// Finds, in one pass over a text in lower case, the places where a rule is worth trying.
struct Keywords {
    searcher: Option<AhoCorasick>,
    rules: Vec<Rule>,
}

static KEYWORDS: LazyLock<Keywords> = LazyLock::new(|| {
    let mut all = vec![("private key", Rule::PrivateKey), ("://", Rule::Url)];
    all.extend(named::KEYWORDS.map(|keyword| (keyword, Rule::Named)));
    for (index, (prefixes, _)) in VENDORS.iter().enumerate() {
        all.extend(prefixes.split_whitespace().map(|prefix| (prefix, Rule::Vendor(index))));
    }
    let (words, rules): (Vec<_>, _) = all.into_iter().unzip();
    Keywords { searcher: AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(words).ok(), rules }
});

pub fn is_prose_or_code(file: &Path) -> bool {
    file.extension().is_some_and(|extension| PROSE_OR_CODE.split(' ').any(|known| extension == known))
}

/// The kind and the value of each credential in `text`, in their order.
pub fn find(text: &[u8], is_prose_or_code: bool) -> Vec<(&'static str, &[u8])> {
    let Some(searcher) = &KEYWORDS.searcher else { return vec![("unreadable", b"")] };
    let mut found = Vec::new();
    for keyword in searcher.find_iter(&text.to_ascii_lowercase()) {
        let (before, rest) = text.split_at(keyword.start());
        let rest = &rest[..rest.len().min(MAX_BYTES)];
        let (kind, value) = match KEYWORDS.rules[keyword.pattern()] {
            Rule::PrivateKey => ("private_key", private_key(rest)),
            Rule::Url => ("url_password", url_password(&rest[keyword.len()..])),
            Rule::Named => ("named_secret", named::value(text, keyword.range(), is_prose_or_code)),
            // A prefix in the middle of a word starts no token, unless that word is an escaped line end.
            Rule::Vendor(_) if before.last().is_some_and(u8::is_ascii_alphanumeric) && !before.ends_with(b"\\n") => {
                continue;
            }
            Rule::Vendor(index) => ("vendor_token", vendor_token(index, rest)),
        };
        if let Some(value) = value {
            found.push((kind, value));
        }
    }
    found
}

fn vendor_token(index: usize, rest: &[u8]) -> Option<&[u8]> {
    // Each is compiled when its prefix is first met, so most runs compile none.
    static FORMS: [OnceLock<Option<Regex>>; VENDORS.len()] = [const { OnceLock::new() }; VENDORS.len()];
    const SHORTEST: usize = 20;
    rest.get(..SHORTEST)
        .filter(|start| start.iter().all(|byte| byte.is_ascii_alphanumeric() || b"_-./: \r\n".contains(byte)))?;
    let compile = || Regex::builder().syntax(syntax::Config::new().unicode(false)).build(VENDORS[index].1).ok();
    let found = FORMS[index].get_or_init(compile).as_ref()?.find(Input::new(rest).anchored(Anchored::Yes))?;
    Some(&rest[found.range()]).filter(|token| !is_placeholder(token))
}

/// `rest` starts at the words `PRIVATE KEY`. A program that only knows the header has no key after it.
fn private_key(rest: &[u8]) -> Option<&[u8]> {
    let body = rest.strip_prefix(b"PRIVATE KEY-----").or_else(|| rest.strip_prefix(b"PRIVATE KEY BLOCK-----"))?;
    let end = memchr::memmem::find(body, b"-----");
    let is_closed = end.is_some_and(|end| body[end..].starts_with(b"-----END"));
    // In a program, the string that holds the header or the footer ends with it.
    let body =
        Some(&body[..end.unwrap_or(body.len())]).filter(|body| !body.starts_with(b"'") && !body.starts_with(b"\""))?;
    let is_base64 = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/=".contains(byte);
    // The headers of an encrypted key come before its first line.
    let start = &body[..body.len().min(if is_closed { 300 } else { 80 })];
    let longest_run = start.split(|byte| !is_base64(byte)).map(<[u8]>::len).max()?;
    let is_bare = body.iter().all(|byte| is_base64(byte) || byte.is_ascii_whitespace() || b"\\-_".contains(byte));
    (longest_run >= 40 || is_closed && is_bare && body.trim_ascii().len() >= 20 && !is_placeholder(body))
        .then_some(body)
}

/// `rest` follows `://`.
fn url_password(rest: &[u8]) -> Option<&[u8]> {
    let ends_authority = |byte: &u8| !byte.is_ascii_graphic() || b"/?#\"'`<>\\,;".contains(byte);
    let authority = rest.split(ends_authority).next()?;
    let login = &authority[..memchr::memrchr(b'@', authority)?];
    let (user, password) = match memchr::memchr(b':', login) {
        Some(colon) => (&login[..colon], &login[colon + 1..]),
        None => (login, &[][..]),
    };
    // A token may stand in the place of the user's name.
    let is_token = user.len() >= 20 && named::has_letters_and_digits(user) && !is_placeholder(user);
    let is_password = password.len() >= 4 && password != user && !is_placeholder(password);
    if is_token { Some(login) } else { is_password.then_some(password) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::common::call::SECRET_KINDS;

    /// `@` stands for random letters and digits, so that this file holds no credential.
    fn kinds(file: &str, text: &str) -> Vec<&'static str> {
        let text = text.replace("@@", "Zq7Lm2Xv9Rt4Wb8Nc3Kd6Hs1Jf5Gp0YaEu7Ti2Oo").replace("@8", "r7Kq2mXw");
        Vec::from_iter(find(text.as_bytes(), is_prose_or_code(Path::new(file))).iter().map(|(kind, _)| *kind))
    }

    #[test]
    fn every_form_compiles() {
        for (_, form) in VENDORS {
            Regex::builder().syntax(syntax::Config::new().unicode(false)).build(form).unwrap();
        }
    }

    #[test]
    fn credentials_are_recognised_as_tools_write_them() {
        for (file, text, kind) in [
            ("deploy", "-----BEGIN OPENSSH PRIVATE KEY-----\r\n@@\r\n-----END OPENSSH PRIVATE KEY-----", "private_key"),
            ("sa.json", r#"{"k": "-----BEGIN PRIVATE KEY-----\n@@\n-----END PRIVATE KEY-----\n"}"#, "private_key"),
            ("notes.md", "use ghp_@@ for now", "vendor_token"),
            ("a.py", "client(\"sk-ant-api03-@@\")", "vendor_token"),
            ("prod.env", "DATABASE_URL=postgres://app:@8@db.example/app", "url_password"),
            ("remotes", "https://@@@git.example/a.git", "url_password"),
            (".npmrc", "//npm.example/:_authToken=@@", "named_secret"),
            ("prod.env", "\u{feff}export DB_PASSWORD=\"correcthorse\"\r\n", "named_secret"),
            ("terraform.tfstate", "{\"password\": \"@8\",", "named_secret"),
            ("kubeconfig", "  user:\n    client-key-data: @@\n", "named_secret"),
            ("kubeconfig", "    token: @@ # admin\n", "named_secret"),
            ("config.json", r#"{"auths": {"r.example": {"auth": "@@=="}}}"#, "named_secret"),
            ("aws", "aws_secret_access_key = @@", "named_secret"),
            ("settings.xml", "<password>@8</password>", "named_secret"),
            ("nuget.config", r#"<add key="ClearTextPassword" value="@8" />"#, "named_secret"),
            ("app.json", r#""Db": "Server=a;Password=@8;Pooling=true""#, "named_secret"),
            ("msmtprc", "user me\npassword @8\n", "named_secret"),
            ("a.http", "Authorization: Bearer @@", "named_secret"),
            ("local_settings.py", "SECRET_KEY = '@@'", "named_secret"),
            ("wp-config.php", "define( 'DB_PASSWORD', '@8@8' );", "named_secret"),
        ] {
            assert_eq!(kinds(file, text).first(), Some(&kind), "{text}");
            assert!(SECRET_KINDS.contains(&kind));
        }
    }

    #[test]
    fn what_only_speaks_of_credentials_is_none() {
        for (file, text) in [
            ("pem.py", "BEGIN = '-----BEGIN PRIVATE KEY-----'\nEND = '-----END PRIVATE KEY-----'\nHASH = '@@'"),
            ("a.md", "-----BEGIN PRIVATE KEY-----\n...\n-----END PRIVATE KEY-----"),
            ("a.md", "AKIAIOSFODNN7EXAMPLE, ghp_xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx and task-@@"),
            ("a.yml", "a: postgres://postgres:postgres@db\nb: https://me:${TOKEN}@a\nc: amqp://user:password@a"),
            ("a.txt", "ssh://git@a.example:22/x https://a.example:8080/@me redis://:%s@a"),
            (".npmrc", "//npm.example/:_authToken=${NPM_TOKEN}"),
            ("a.env", "API_KEY=\nTOKEN=your-token-here\nSECRET=changeme\nPASSWORD=<password>\nPWD=/home/user2/app"),
            ("a.ts", "secret: Uint8Array;\nconst token = sha256digestOfIt2;\nlogin({password: 'test-12345678'})"),
            ("a.yml", "secretName: my-tls-secret-2024\ntoken: ${{ secrets.TOKEN2 }}\nkey: @@\npassword: !vault |"),
            ("de.json", r#"{"password": "Passwort", "token": "keyword.control.flow2", "nextPageToken": "@@"}"#),
            ("package-lock.json", r#"{"registry-auth-token": "5.0.0-beta.1234567", "next-auth": "^4.24.5"}"#),
            ("App.config", r#"<assemblyIdentity publicKeyToken="b77a5c561934e089" bypass="@8" />"#),
            ("run.sh", "TOKEN=$(cat token2.txt)\nPASSWORD=\"$1\"\necho the password is2short"),
        ] {
            assert_eq!(kinds(file, text), [""; 0], "{text}");
        }
    }
}
