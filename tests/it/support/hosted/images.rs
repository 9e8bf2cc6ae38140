//! The rules for images, on every wire.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::*;

/// An image in a request.
#[derive(Clone, Debug, PartialEq)]
pub struct SentImage {
    pub media_type: String,
    pub bytes: Vec<u8>,
}

/// Each part of a message or of a result that has an image, with the role or the type of what holds it.
pub fn parts(body: &Value) -> Vec<(&str, &Value)> {
    fn within(holder: &Value) -> Vec<(&str, &Value)> {
        let name = text(holder.get("role").unwrap_or(&holder["type"]));
        let inner = list(&holder["content"]).iter().chain(list(&holder["output"]));
        inner.flat_map(|it| if text(&it["type"]).contains("image") { vec![(name, it)] } else { within(it) }).collect()
    }
    list(&body["messages"]).iter().chain(list(&body["input"])).flat_map(within).collect()
}

pub fn read(path: &str, holder: &str, part: &Value) -> Checked<SentImage> {
    fn data_url(url: &Value) -> Option<(&str, &str)> {
        text(url).strip_prefix("data:")?.split_once(";base64,")
    }
    let source = &part["source"];
    let (kind, holders, fields, found) = match path {
        "/messages" => {
            let found = (source["type"] == "base64").then(|| (text(&source["media_type"]), text(&source["data"])));
            ("image", "user tool_result", "type source cache_control", found)
        }
        "/responses" => {
            ("input_image", "user function_call_output", "type image_url detail", data_url(&part["image_url"]))
        }
        _ => ("image_url", "user", "type image_url", data_url(&part["image_url"]["url"])),
    };
    require!(part["type"] == kind, "Invalid value: {}. Expected '{kind}'.", part["type"]);
    require!(among(holder, holders), "Image URLs are only allowed for messages with role 'user', not '{holder}'.");
    responses::only(part, "content[].", fields)?;
    let (media_type, data) = found.ok_or_else(|| Rejection::invalid("Invalid image: expected base64 data."))?;
    require!(data.len() <= 5 << 20, "image exceeds 5 MB maximum");
    let bytes = BASE64_STANDARD.decode(data).map_err(|_| Rejection::invalid("Invalid base64 image."))?;
    Ok(SentImage { media_type: media_type.into(), bytes })
}

pub fn check(&ModelRequest { service, request, .. }: &ModelRequest, vision: bool) -> Checked {
    let parts = parts(&request.body);
    match service {
        _ if parts.is_empty() => return Ok(()),
        Service::DeepSeek => require!(false, "Failed to deserialize: unknown variant `image_url`, expected `text`"),
        Service::OpenRouter if !vision => {
            return Err(Rejection::new(404, "not_found", "No endpoints found that support image input"));
        }
        _ => require!(vision, "Invalid content type. image_url is only supported by certain models."),
    }
    require!(parts.len() <= 100, "Too many images: the maximum is 100.");
    require!(request.body.to_string().len() <= 32 << 20, "request_too_large");
    let longest = if parts.len() > 20 { 2000 } else { 8000 };
    for (holder, part) in parts {
        let SentImage { media_type, bytes } = read(&request.path, holder, part)?;
        let actual = image::guess_format(&bytes).map(|format| format.to_mime_type());
        require!(actual.is_ok_and(|actual| actual == media_type), "Image does not match the provided media type.");
        let pixels = image::load_from_memory(&bytes).map_err(|_| Rejection::invalid("Could not process image"))?;
        require!(pixels.width().max(pixels.height()) <= longest, "image dimensions exceed {longest} pixels");
    }
    Ok(())
}
