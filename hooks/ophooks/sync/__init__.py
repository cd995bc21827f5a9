"""What all hooks share: Metacontroller's requests, the Context, Events and retries."""
