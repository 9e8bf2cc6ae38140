//! Splits a prompt into the person's words and its attachments.
//!
//! Invariant: nothing of an attachment is among the words, not even its name, which whoever made the file chose.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use url::Url;

use super::rpc::{Code, Error};
use crate::agent::{Attachment, MAX_ATTACHMENTS};
use crate::common::text::{abridge, clip, count, one_line, without_bom};
use crate::host::{Event, Host, Output};
use crate::tools::images::fit_base64;

/// As for `run --stdin`.
const MAX_TEXT_BYTES: usize = 256 << 10;

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Block {
    Text { text: String },
    Image { data: String, uri: Option<String> },
    ResourceLink { uri: String },
    Resource { resource: Resource },
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Resource {
    uri: String,
    text: Option<String>,
    blob: Option<String>,
    mime_type: Option<String>,
}

pub struct Prompt {
    /// With `[attachment N]` where each attachment stood.
    pub words: String,
    pub attachments: Vec<Attachment>,
}

impl Prompt {
    pub fn read(blocks: Vec<Block>, cwd: &Path, host: &dyn Host) -> Result<Self, Error> {
        if blocks.iter().filter(|block| !matches!(block, Block::Text { .. })).count() > MAX_ATTACHMENTS {
            return Err(Code::InvalidParams.because(format!("a message may have up to {MAX_ATTACHMENTS} attachments")));
        }
        let (mut prompt, mut after_text) = (Self { words: String::new(), attachments: Vec::new() }, false);
        for block in blocks {
            let label = format!("attachment {}", prompt.attachments.len() + 1);
            let unusable = |cause| Code::InvalidParams.because(format!("{label} cannot be used: {cause}"));
            let (uri, content) = match block {
                Block::Text { text } => {
                    let gap = if std::mem::replace(&mut after_text, true) { '\n' } else { ' ' };
                    prompt.push(gap, &without_bom(&text).replace("\r\n", "\n"));
                    continue;
                }
                Block::Image { data, uri } => (uri.unwrap_or_default(), Some(image(&data).map_err(unusable)?)),
                Block::ResourceLink { uri } => (uri, None),
                Block::Resource { resource } => {
                    let content = resource.content(&label, host).map_err(unusable)?;
                    (resource.uri, Some(content))
                }
            };
            prompt.push(' ', &format!("[{label}]"));
            prompt.attachments.push(attachment(label, &uri, content, cwd));
            after_text = false;
        }
        prompt.words = prompt.words.trim().to_owned();
        if prompt.words.is_empty() { Err(Code::InvalidParams.because("the request is empty")) } else { Ok(prompt) }
    }

    fn push(&mut self, gap: char, text: &str) {
        if !self.words.ends_with(char::is_whitespace) && !text.starts_with(char::is_whitespace) {
            self.words.push(gap);
        }
        self.words += text;
    }
}

impl Resource {
    fn content(&self, label: &str, host: &dyn Host) -> Result<Output, String> {
        let text = match (&self.text, &self.blob) {
            (Some(text), _) => text.clone(),
            (None, Some(blob)) if self.mime_type.as_ref().is_some_and(|it| it.starts_with("image/")) => {
                return image(blob);
            }
            (None, Some(blob)) => {
                let bytes = BASE64_STANDARD.decode(blob).map_err(|_| "its data is not base64")?;
                let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
                text.ok_or("it is neither an image nor text in UTF-8")?
            }
            (None, None) => return Err("it has no `text` or `blob`".to_owned()),
        };
        let text = without_bom(&text).replace("\r\n", "\n");
        let shown = abridge(&text, MAX_TEXT_BYTES, "\n[The middle is left out: the limit is 256 KiB.]\n");
        if shown.len() < text.len() {
            host.event(Event::Warning { text: format!("the middle of {label} is left out: the limit is 256 KiB") });
        }
        Ok(Output::done(shown, count(text.lines().count(), "line")))
    }
}

fn image(data: &str) -> Result<Output, String> {
    let (image, about) = fit_base64(data).map_err(|error| error.to_string())?;
    Ok(Output { images: vec![image], ..Output::done(format!("[{about}]"), about) })
}

fn attachment(label: String, uri: &str, content: Option<Output>, cwd: &Path) -> Attachment {
    let address = one_line(&clip(uri, 2000));
    let name = if uri.is_empty() { label } else { format!("{label} ({address})") };
    match file_path(uri, cwd) {
        Some(path) => Attachment::File { name, path, content },
        None => {
            let link = || Output::done(format!("A link, which has not been opened: {address}"), "a link");
            Attachment::Data { name, content: content.unwrap_or_else(link) }
        }
    }
}

/// The file that `uri` names. Some clients send a bare path, or put `file://` before one that is relative or not encoded.
fn file_path(uri: &str, cwd: &Path) -> Option<String> {
    let url = Url::parse(uri).ok();
    let literal = uri.strip_prefix("file://").unwrap_or(uri);
    if uri.is_empty() || cwd.join(literal).exists() {
        return (!uri.is_empty()).then(|| literal.to_owned());
    }
    if url.as_ref().is_some_and(|url| url.scheme() != "file") {
        return None;
    }
    // A query or a fragment names a symbol or lines in the file.
    let whole = literal.split(['?', '#']).next().unwrap_or(literal);
    let decoded = url.and_then(|url| url.to_file_path().ok());
    Some(decoded.map_or_else(|| whole.to_owned(), |path| path.to_string_lossy().into_owned()))
}
