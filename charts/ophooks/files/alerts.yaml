# Made from metacontroller/ by `make generate`. Do not edit.
groups:
- name: ophooks
  rules:
  - alert: OphooksDown
    expr: absent(ophooks_watch_age_seconds)
    for: 5m
    labels: {severity: critical}
    annotations: {summary: No replica of ophooks can be scraped., description: 'Check its pods, and that
        the NetworkPolicy admits Prometheus.'}
  - alert: OphooksWatchStale
    expr: min by (token) (ophooks_watch_age_seconds) > 300
    for: 5m
    labels: {severity: critical}
    annotations: {summary: 'No replica of ophooks has had a good watch{{ with $labels.token }} with the
        token {{ . }}{{ end }} lately, so rotations are missed or late.', description: 'Check Metacontroller,
        its DecoratorController ophooks-watch, the way to 1Password, the token and the policy.'}
  - alert: OphooksOnePasswordFailing
    expr: 'sum by (token, outcome) (increase(ophooks_onepassword_requests_total{request="vaults", outcome!="ok"}[20m]))
      > 0

      unless on (token)

      sum by (token) (increase(ophooks_onepassword_requests_total{request="vaults", outcome="ok"}[20m]))
      > 0

      '
    for: 5m
    labels: {severity: warning}
    annotations: {summary: 'ophooks cannot list the vaults{{ with $labels.token }} of the token {{ . }}{{
        end }}: {{ $labels.outcome }}.', description: The Secrets stay as they are. Look the reason up
        in docs/troubleshooting.md.}
  - alert: OphooksConnectUnhealthy
    expr: min by (token, part) (ophooks_connect_healthy) == 0
    for: 15m
    labels: {severity: warning}
    annotations: {summary: 'Connect''s /health shows trouble with {{ $labels.part }}{{ with $labels.token
        }} for the token {{ . }}{{ end }}, so Secrets may be old though Synced is True.', description: 'Check
        Connect''s logs, its credentials and its way to 1Password.com.'}
  - alert: OphooksHookErrors
    expr: sum by (route, reason) (increase(ophooks_syncs_total{outcome=~"error|refused"}[20m])) > 0
    for: 25m
    labels: {severity: warning}
    annotations: {summary: '{{ $labels.route }} keeps answering {{ $labels.reason }}.', description: 'For
        401, Metacontroller has another HOOK_TOKEN. For the rest, read the parents'' Events and the log.'}
  - alert: OphooksItemsNotSynced
    expr: "sum by (namespace, reason) (\n  max by (namespace, kind, reason, uid) (\n    max_over_time(ophooks_objects_not_synced{reason!=\"\
      UpdatesIgnored\"}[10m])\n  )\n) > 0\n"
    for: 30m
    labels: {severity: warning}
    annotations: {summary: '{{ $value }} object(s) in {{ $labels.namespace }} are not synced: {{ $labels.reason
        }}.', description: 'Find them with `ophooks doctor --namespace {{ $labels.namespace }}`.'}
  - alert: OphooksWorkloadWarnings
    expr: "sum by (reason) (\n  increase(ophooks_warnings_total{reason!~\"AnnotationIgnored|DuplicateKeys|DuplicateTitle|Expired|Expiring|UnusableLabels|PodsNotReplaced\"\
      }[15m])\n) > 0\n"
    for: 30m
    labels: {severity: warning}
    annotations: {summary: 'A workload or a filled Secret keeps getting the warning {{ $labels.reason
        }}.', description: 'Find it with `kubectl get events -A --field-selector source=ophooks,reason={{
        $labels.reason }}`.'}
  - alert: OphooksRestartFailed
    expr: sum by (namespace) (max by (namespace, kind, uid) (max_over_time(ophooks_restarts_failed[1m])))
      > 0
    for: 2m
    labels: {severity: critical}
    annotations: {summary: '{{ $value }} workload(s) in {{ $labels.namespace }} have no working new pods
        after a restart, so a new value may be wrong.', description: 'Keep the old pods. Run `ophooks
        doctor`, and follow docs/how-to/roll-back.md.'}
  - alert: OphooksSecretsNotPushed
    expr: "sum by (namespace, reason) (\n  max by (namespace, reason, uid) (max_over_time(ophooks_secrets_not_pushed[10m]))\n\
      ) > 0\n"
    for: 30m
    labels: {severity: warning}
    annotations: {summary: '{{ $value }} Secret(s) in {{ $labels.namespace }} are not backed up to 1Password:
        {{ $labels.reason }}.', description: 'Find them with `ophooks doctor --namespace {{ $labels.namespace
        }}`.'}
  - alert: OphooksSecretsExpiring
    expr: "count by (namespace) (\n  max by (namespace, uid) (max_over_time(ophooks_expiry_timestamp_seconds[15m]))\
      \ - time() < 14 * 86400\n)\n"
    for: 20m
    labels: {severity: warning}
    annotations: {summary: '{{ $value }} object(s) in {{ $labels.namespace }} have a certificate or an
        item that expires within 14 days, or has expired.', description: 'Find them with `ophooks doctor
        --namespace {{ $labels.namespace }}`.'}
  - alert: OphooksSlowSyncs
    expr: histogram_quantile(0.9, sum by (route, le) (rate(ophooks_sync_duration_seconds_bucket[10m])))
      > 2.5
    for: 15m
    labels: {severity: warning}
    annotations: {summary: 'A tenth of the calls to {{ $labels.route }} take over 2.5 s.', description: 'That
        is longer than a hook waits for 1Password. Check the API server, and the pods'' CPU.'}
