//! The images in a server's result.

use serde_json::{Value, json};

use crate::common::image::Image;
use crate::tools::images::fit_base64;

const MAX_IMAGES: usize = 20;

/// Takes the images out of a result. Each leaves a line in its place, which says what it is or why it is not shown.
pub fn take_images(result: &mut Value) -> Vec<Image> {
    let mut images = Vec::new();
    let mut seen = 0;
    for part in result.get_mut("content").and_then(Value::as_array_mut).into_iter().flatten() {
        let Some(data) = image_data(part) else { continue };
        seen += 1;
        let text = match (seen <= MAX_IMAGES).then(|| fit_base64(data)) {
            None => format!("[An image is not shown: a result may have {MAX_IMAGES}]"),
            Some(Err(error)) => format!("[An image is not shown: {error}]"),
            Some(Ok((image, about))) => {
                images.push(image);
                format!("[{about}]")
            }
        };
        *part = json!({"type": "text", "text": text});
    }
    images
}

fn image_data(part: &Value) -> Option<&str> {
    let resource = &part["resource"];
    match part["type"].as_str()? {
        "image" => part["data"].as_str(),
        "resource" if resource["mimeType"].as_str()?.starts_with("image/") => resource["blob"].as_str(),
        _ => None,
    }
}
