//! Changes to a request that a refusal itself calls for. Each is tried once, and then kept for that model.
//!
//! None of them touches what the person has set, so an effort that a model does not have stays an error.

/// A way around one kind of refusal.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Workaround {
    /// The earlier reasoning is not accepted, as after a change of account. Removing only the block that is named is
    /// not enough, so all of it goes.
    DropReasoning,
    /// The history has calls of another provider's, for which Gemini documents a stand-in signature.
    PlaceholderSignature,
    /// The same for DeepSeek, which takes an empty `reasoning_content`.
    EmptyReasoningContent,
    /// The model does not reason, or the account may not see summaries.
    NoReasoningOptions,
    /// OpenAI's models behind a gateway know the limit by this name alone.
    MaxCompletionTokens,
    /// A server that imitates Anthropic's does not know `eager_input_streaming`.
    NoEagerStreaming,
    /// The model has no vision.
    NoImages,
    /// Something else is wrong with the images, such as their number. Those that were sent go; later ones are tried.
    DropImages,
}

/// Lower-case phrases of the services' own messages. The first match counts.
const SIGNS: [(&[&str], Workaround); 8] = [
    (&["eager_input_streaming"], Workaround::NoEagerStreaming),
    (&["missing a thought_signature", "missing thought_signature"], Workaround::PlaceholderSignature),
    (
        &["`reasoning_content` in the thinking mode", "missing `reasoning_content`", "reasoning_content is missing"],
        Workaround::EmptyReasoningContent,
    ),
    (
        &[
            "reasoning.summary",
            "reasoning summaries",
            "parameter: 'reasoning'",
            "encrypted content is not supported",
            "adaptive",
        ],
        Workaround::NoReasoningOptions,
    ),
    (
        &[
            "bound to a different conversation",
            "signature",
            "encrypted_content",
            "encrypted content",
            "items are not persisted",
        ],
        Workaround::DropReasoning,
    ),
    (&["use 'max_completion_tokens'"], Workaround::MaxCompletionTokens),
    (
        &[
            "support image",
            "support vision",
            "image input is not supported",
            "required for image input",
            "image_url is only supported",
            "unknown variant `image_url`",
            "not a multimodal model",
            "text-only",
            "content must be a string",
        ],
        Workaround::NoImages,
    ),
    (&["image"], Workaround::DropImages),
];

impl Workaround {
    pub fn for_message(message: &str) -> Option<Self> {
        SIGNS.iter().find(|(signs, _)| signs.iter().any(|sign| message.contains(sign))).map(|(_, found)| *found)
    }
}
