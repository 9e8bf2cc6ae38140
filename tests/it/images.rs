//! Images, from a file or a server to the model, on every wire.

use std::io::Cursor;

use base64::prelude::{BASE64_STANDARD, Engine};
use image::codecs::gif::GifEncoder;
use image::{Frame, ImageFormat, Rgb, RgbImage, RgbaImage};

use crate::assert_has;
use crate::support::hosted::Service::*;
use crate::support::hosted::{Exchange, KEY, SentImage};
use crate::support::mcp::{Client, tool};
use crate::support::*;
use crate::wires::{PROVIDERS, accepted, acting, launch, model, turn};

fn picture(width: u32, height: u32, format: ImageFormat) -> SentImage {
    let mut bytes = Vec::new();
    let pixels = RgbImage::from_fn(width, height, |x, y| Rgb([x as u8, y as u8, 7]));
    pixels.write_to(&mut Cursor::new(&mut bytes), format).unwrap();
    SentImage { media_type: format.to_mime_type().into(), bytes }
}

fn shot() -> SentImage {
    picture(40, 30, ImageFormat::Png)
}

fn with_files(files: &[(&str, &[u8])]) -> World {
    let world = World::new();
    files.iter().for_each(|(name, bytes)| std::fs::write(world.path(name), bytes).unwrap());
    world
}

fn read_all(names: &[&str]) -> Step {
    Step::calls(names.iter().map(|name| ("read_file", json!({"file_path": name}))).collect::<Vec<_>>())
}

fn last(requests: &[Exchange]) -> &Exchange {
    acting(requests).last().unwrap()
}

#[test]
fn each_format_reaches_the_acting_model_alone_and_survives_a_resume() {
    let all = [ImageFormat::Png, ImageFormat::Jpeg, ImageFormat::Gif, ImageFormat::WebP].map(|it| picture(16, 12, it));
    // The bytes decide the format, whatever the name says.
    let names = ["a.png", "b.png", "c.gif", "d"];
    let files: Vec<_> = names.into_iter().zip(all.iter().map(|image| &image.bytes[..])).collect();
    let data = BASE64_STANDARD.encode(&all[0].bytes);
    for service in [OpenRouter, OpenAi, Anthropic, Gemini] {
        let (mut world, mock) = (with_files(&files), model(service, [read_all(&names[1..])]));
        let (printed, requests) = accepted(&mut world, &mock, &["run", "Compare @a.png", "--json"], "");
        assert_eq!(last(&requests).images(), all);
        assert_eq!(last(&requests).results()[0], "[JPEG image, 16x12]");
        assert!(requests.iter().all(|request| request.tools().len() > 1 || !request.holds(&data)));
        assert!(!printed.contains(&data));
        let holders = files_in(&world.state()).into_iter();
        let holders = holders.filter(|path| std::fs::read_to_string(path).is_ok_and(|text| text.contains(&data)));
        assert_eq!(holders.collect::<Vec<_>>(), crate::conversations::stored(&world));
        assert_eq!(last(&turn(&mut world, &mock, &["--continue"])).images(), all);
    }
}

#[test]
fn what_does_not_fit_is_scaled_and_what_is_damaged_or_a_bomb_is_refused() {
    let (png, jpeg) = (shot().bytes, picture(64, 64, ImageFormat::Jpeg).bytes);
    let mut moving = Vec::new();
    GifEncoder::new(&mut moving).encode_frames([0, 1].map(|_| Frame::new(RgbaImage::new(4, 4)))).unwrap();
    // A GIF's header states its size, and has no checksum.
    let mut bomb = picture(4, 4, ImageFormat::Gif).bytes;
    bomb[6..10].fill(0xff);
    let files: [(&str, &[u8]); 8] = [
        ("wide.png", &picture(9000, 20, ImageFormat::Png).bytes),
        ("tall.jpg", &picture(20, 2000, ImageFormat::Jpeg).bytes),
        ("moving.gif", &moving),
        ("cut.png", &png[..png.len() / 2]),
        ("cut.jpg", &jpeg[..jpeg.len() - 40]),
        ("bomb.gif", &bomb),
        ("junk.png", b"\0\x01\x02"),
        ("text.gif", b"GIF89a is a format"),
    ];
    let mock = model(Anthropic, [read_all(&files.map(|(name, _)| name))]);
    let requests = turn(&mut with_files(&files), &mock, &[]);
    let expected = ["9000x20, shown at 1568x3", "shown at 16x1568", "first frame only", "damaged", "damaged"];
    let expected = expected.into_iter().chain(["64 megapixels", "not a PNG", "1\tGIF89a is"]);
    assert_eq!(last(&requests).results().len(), files.len());
    last(&requests).results().iter().zip(expected).for_each(|(result, words)| assert_has!(result, words));
    let size = |sent: &SentImage| image::load_from_memory(&sent.bytes).map(|it| (it.width(), it.height())).unwrap();
    assert_eq!(last(&requests).images().iter().map(size).collect::<Vec<_>>(), [(1568, 3), (16, 1568), (4, 4)]);
}

#[test]
fn an_image_that_the_policy_hides_is_not_sent() {
    let policy = json!({"read_file": {"file_path": {"enum": ["other"]}}, "list_directory": {}});
    let mut world = with_files(&[("a.png", &shot().bytes)]).policy(policy);
    let mock = model(OpenAi, [read("a.png")]);
    let (_, requests) = accepted(&mut world, &mock, &["run", "See @a.png", "--task-policy", "off"], "");
    assert!(last(&requests).images().is_empty() && !last(&requests).holds("40x30"));
}

#[test]
fn a_model_without_vision_gets_a_note_and_goes_on() {
    // The first two say so in their lists, and the others refuse once.
    for (service, refusals) in [(OpenRouter, 0), (Anthropic, 0), (OpenAi, 1), (DeepSeek, 1)] {
        let mock = model(service, [read("a.png"), read("./a.png")]);
        mock.set_no_vision();
        let mut world = with_files(&[("a.png", &shot().bytes)]);
        let ran = launch(&mut world, &mock, &["run", "Look", "--task-policy", "off"], "");
        assert_eq!((ran.status, mock.rejected().len()), (0, refusals), "{service:?}: {}", ran.stderr);
        assert_has!(ran.stderr, "cannot see images");
        assert_has!(last(&mock.take()).results()[1], "40x30", "cannot see images");
    }
}

#[test]
fn an_image_that_the_service_refuses_does_not_spoil_the_conversation() {
    let mut world = with_files(&[("a.png", &shot().bytes)]);
    let mock = model(Anthropic, [read("a.png"), done(), read("a.png")]);
    turn(&mut world, &mock, &[]);
    let path = &crate::conversations::stored(&world)[0];
    std::fs::write(path, std::fs::read_to_string(path).unwrap().replace("image/png", "image/gif")).unwrap();
    let ran = launch(&mut world, &mock, &["run", "Again", "--continue", "--task-policy", "off"], "");
    assert_eq!((ran.status, mock.rejected().len()), (0, 1), "{}", ran.stderr);
    let requests = mock.take();
    assert_has!(last(&requests).results()[0], "the service refused");
    assert_eq!(last(&requests).images(), [shot()]);
}

#[test]
fn old_images_are_dropped_before_any_text() {
    let names = ["0.png", "1.png", "2.png", "3.png", "4.png", "5.png", "6.png", "7.png"];
    let (large, note) = (picture(750, 750, ImageFormat::Png), "plums ".repeat(60) + "pears");
    let mut world = with_files(&names.map(|name| (name, &large.bytes[..]))).file("note", &note);
    let mock = model(Anthropic, [read("note")].into_iter().chain(names.map(read)));
    mock.set_context_size(8000);
    let policy = json!({"read_file": {}, "list_directory": {}});
    world = world.policy(policy);
    let requests = turn(&mut world, &mock, &[]);
    assert_has!(last(&requests).results()[0], &note);
    assert_has!(last(&requests).results()[1], "Image dropped");
    assert!(requests[2..].iter().all(|request| !request.images().is_empty()));
}

#[test]
fn images_pass_from_an_mcp_server_and_to_an_mcp_client() {
    let data = BASE64_STANDARD.encode(shot().bytes);
    let content = json!([
        {"type": "image", "data": data, "mimeType": "image/jpeg"},
        {"type": "resource", "resource": {"uri": "file:///a", "blob": data, "mimeType": "image/png"}},
        {"type": "image", "data": "?", "mimeType": "image/png"},
    ]);
    let world = World::new().serving(json!([tool("shot", &["content"])]));
    let words = world.scripted();
    let config = json!({"mcp": {"wait": 60, "servers": {"s": {"command": words[0], "args": words[1..]}}}});
    let mut world = world.config(&config.to_string()).policy(json!({"mcp__s__shot": {}, "read_file": {}}));
    let mock = model(OpenAi, [Step::call("mcp__s__shot", json!({"do": "content", "content": content}))]);
    let requests = turn(&mut world, &mock, &[]);
    assert_eq!(last(&requests).images(), [shot(), shot()]);
    assert_has!(last(&requests).results()[0], "[PNG image, 40x30]", "not base64");

    let world = with_files(&[("a.png", &shot().bytes)]);
    let call = json!({"name": "read_file", "arguments": {"file_path": "a.png"}});
    let reply = Client::of(world.progent(&["mcp"])).request("tools/call", call);
    assert_eq!(reply["result"]["content"][1], json!({"type": "image", "data": data, "mimeType": "image/png"}));
}

#[test]
fn the_mocks_reject_an_image_in_the_shape_of_another_wire() {
    let url = format!("data:image/png;base64,{}", BASE64_STANDARD.encode(shot().bytes));
    let bearer = format!("Bearer {KEY}");
    let headers = [("authorization", &*bearer), ("anthropic-version", "2023-06-01")];
    for (service, path) in PROVIDERS.into_iter().zip(["/chat/completions", "/responses", "/messages"]) {
        let entries = json!([{"role": "tool", "content": [{"type": "image_url", "image_url": {"url": url}}]}]);
        let body = json!({"model": service.names()[0], "stream": true, "messages": entries});
        let (status, answer) = model(service, []).post(path, &headers, &body);
        assert!(status == 400 && answer.to_lowercase().contains("image"), "{answer}");
    }
}
