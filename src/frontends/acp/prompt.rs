//! Splits a prompt into the person's words and its attachments.
//!
//! Invariant: nothing of an attachment is among the words, not even its name, which whoever made the file chose.

use std::path::Path;

use agent_client_protocol_schema::v1::{BlobResourceContents, ContentBlock, EmbeddedResourceResource};
use base64::prelude::{BASE64_STANDARD, Engine};
use url::Url;

use super::error::Error;
use crate::agent::{Attachment, MAX_ATTACHMENTS};
use crate::common::text::{abridge, clip, count, one_line, without_bom};
use crate::host::{Event, Host, Output};
use crate::tools::images::fit_base64;

/// As for `run --stdin`.
const MAX_TEXT_BYTES: usize = 256 << 10;

/// One message from the person.
pub struct Prompt {
    /// With `[attachment N]` where each attachment stood.
    pub words: String,
    pub attachments: Vec<Attachment>,
}

impl Prompt {
    pub fn read(blocks: Vec<ContentBlock>, cwd: &Path, host: &dyn Host) -> Result<Self, Error> {
        if blocks.iter().filter(|block| !matches!(block, ContentBlock::Text(_))).count() > MAX_ATTACHMENTS {
            return Err(Error::invalid_params(format!("a message may have up to {MAX_ATTACHMENTS} attachments")));
        }
        let mut prompt = Self { words: String::new(), attachments: Vec::new() };
        let mut after_text = false;
        for block in blocks {
            if let ContentBlock::Text(words) = block {
                let gap = if after_text { '\n' } else { ' ' };
                prompt.push(gap, &without_bom(&words.text).replace("\r\n", "\n"));
                after_text = true;
            } else {
                let label = format!("attachment {}", prompt.attachments.len() + 1);
                let Attached { uri, content } = Attached::read(block, &label, host)
                    .map_err(|cause| Error::invalid_params(format!("{label} cannot be used: {cause}")))?;
                prompt.push(' ', &format!("[{label}]"));
                prompt.attachments.push(attachment(label, &uri, content, cwd));
                after_text = false;
            }
        }
        prompt.words = prompt.words.trim().to_owned();
        if prompt.words.is_empty() { Err(Error::invalid_params("the request is empty")) } else { Ok(prompt) }
    }

    /// Adds to the words, with `gap` before it unless there is white space already.
    fn push(&mut self, gap: char, text: &str) {
        if !self.words.ends_with(char::is_whitespace) && !text.starts_with(char::is_whitespace) {
            self.words.push(gap);
        }
        self.words += text;
    }
}

/// What the editor has sent of an attachment.
struct Attached {
    /// Is empty for an image that has no address.
    uri: String,
    /// A link has none.
    content: Option<Output>,
}

impl Attached {
    fn read(block: ContentBlock, label: &str, host: &dyn Host) -> Result<Self, String> {
        const UNSUPPORTED: &str = "Progent does not read content of its kind";
        match block {
            ContentBlock::Image(sent) => {
                Ok(Self { uri: sent.uri.unwrap_or_default(), content: Some(image(&sent.data)?) })
            }
            ContentBlock::ResourceLink(link) => Ok(Self { uri: link.uri, content: None }),
            ContentBlock::Resource(embedded) => match embedded.resource {
                EmbeddedResourceResource::TextResourceContents(sent) => {
                    Ok(Self { content: Some(text(&sent.text, label, host)), uri: sent.uri })
                }
                EmbeddedResourceResource::BlobResourceContents(sent) => {
                    Ok(Self { content: Some(blob(&sent, label, host)?), uri: sent.uri })
                }
                _ => Err(UNSUPPORTED.to_owned()),
            },
            _ => Err(UNSUPPORTED.to_owned()),
        }
    }
}

fn blob(sent: &BlobResourceContents, label: &str, host: &dyn Host) -> Result<Output, String> {
    if sent.mime_type.as_ref().is_some_and(|it| it.starts_with("image/")) {
        return image(&sent.blob);
    }
    let bytes = BASE64_STANDARD.decode(&sent.blob).map_err(|_| "its data is not base64")?;
    match String::from_utf8(bytes) {
        Ok(decoded) if !decoded.contains('\0') => Ok(text(&decoded, label, host)),
        _ => Err("it is neither an image nor text in UTF-8".to_owned()),
    }
}

fn text(sent: &str, label: &str, host: &dyn Host) -> Output {
    let text = without_bom(sent).replace("\r\n", "\n");
    let shown = abridge(&text, MAX_TEXT_BYTES, "\n[The middle is left out: the limit is 256 KiB.]\n");
    if shown.len() < text.len() {
        host.event(Event::Warning { text: format!("the middle of {label} is left out: the limit is 256 KiB") });
    }
    Output::done(shown, count(text.lines().count(), "line"))
}

fn image(data: &str) -> Result<Output, String> {
    let (image, about) = fit_base64(data).map_err(|error| error.to_string())?;
    Ok(Output { images: vec![image], ..Output::done(format!("[{about}]"), about) })
}

/// Whatever names a file is attached as that file, so that the rules for `read_file` apply to it.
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
    if uri.is_empty() {
        return None;
    }
    let literal = uri.strip_prefix("file://").unwrap_or(uri);
    if cwd.join(literal).exists() {
        return Some(literal.to_owned());
    }
    let url = Url::parse(uri).ok();
    if url.as_ref().is_some_and(|url| url.scheme() != "file") {
        return None;
    }
    // A query or a fragment names a symbol or lines in the file.
    let whole = literal.split(['?', '#']).next().unwrap_or(literal);
    let decoded = url.and_then(|url| url.to_file_path().ok());
    Some(decoded.map_or_else(|| whole.to_owned(), |path| path.to_string_lossy().into_owned()))
}
