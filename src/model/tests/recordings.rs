//! Replies of real services. The recordings are others' data in `../shared`, and the test is skipped without them.

use std::path::Path;

use super::*;

async fn receive(wire: Wire, body: Vec<u8>) -> Result<Reply, Error> {
    let client = Client::replaying(wire, vec![body]).unwrap();
    client.complete(Request { model: "m", messages: &[], functions: &[] }, &|_| {}).await
}

#[tokio::test]
async fn every_recording_gives_its_text_and_calls() {
    let recordings = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/cases/streams");
    if !recordings.exists() {
        return eprintln!("skipped: ../shared/cases/streams is absent");
    }
    for (wire, folder) in [(Wire::Chat, "chat"), (Wire::Responses, "responses"), (Wire::Messages, "messages")] {
        let paths = recordings.join(folder).read_dir().unwrap().map(|entry| entry.unwrap().path());
        let streams: Vec<_> = paths.filter(|path| path.extension().unwrap() == "sse").collect();
        assert!(streams.len() > 20);
        for path in streams {
            let call =
                |call: &ToolCall| json!({"name": call.name, "arguments": call.arguments.parse::<Value>().unwrap()});
            let found = match receive(wire, std::fs::read(&path).unwrap()).await {
                Ok(reply) => {
                    json!({"text": reply.content, "calls": Value::from_iter(reply.tool_calls.iter().map(call))})
                }
                Err(_) => json!({"error": true}),
            };
            let expected: Value = std::fs::read_to_string(path.with_extension("json")).unwrap().parse().unwrap();
            assert_eq!(found, expected, "{}", path.display());
        }
    }
}

#[tokio::test]
async fn a_call_that_is_streamed_twice_counts_once_on_every_wire() {
    let item = |index| {
        let call = json!({"type": "function_call", "call_id": "x", "name": "a", "arguments": "{}"});
        json!({"type": "response.output_item.done", "output_index": index, "item": call})
    };
    let block = |index| {
        let call = json!({"type": "tool_use", "id": "x", "name": "a", "input": {}});
        json!({"type": "content_block_start", "index": index, "content_block": call})
    };
    let cases = [
        (Wire::Responses, [item(0), item(1), json!({"type": "response.completed", "response": {"output": []}})]),
        (Wire::Messages, [block(0), block(1), json!({"type": "message_stop"})]),
    ];
    for (wire, events) in cases {
        let body = events.map(|it| format!("data: {it}\n\n"));
        assert_eq!(receive(wire, body.concat().into()).await.unwrap().tool_calls.len(), 1);
        // Without its last event, the stream was cut.
        assert!(receive(wire, body[..2].concat().into()).await.is_err());
    }
}
