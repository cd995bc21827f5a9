"""Changes to a DoctorCluster, each with exactly the findings that it adds.

A change that adds none is a near miss of the one before it.
"""

import json

from ophooks.base import metadata_keys
from ophooks.commands.doctor.checks import note, onepassword
from ophooks.commands.doctor.facts import CRD, ITEM, PUSH, resource_name
from ophooks.commands.doctor.previews import Preview
from ophooks.kube.objects import Resource
from ophooks.onepassword import policy
from ophooks.resources import manifests
from tests.quick.helpers.doctor_cluster import (
    ENGINE_IMAGE,
    IDS,
    PATH,
    TOKEN_SECRET,
    WATCH,
    DoctorCluster,
    ago,
    applied,
    asking,
    condition,
    shipped,
)
from tests.support import pods, reloader
from tests.support.canary import CANARY

CASES = {}

DECORATOR = "DecoratorController"
ITEM_CRD = resource_name(ITEM)
GENERATOR_CRD = resource_name("StringSecret")
MITTWALD = "quay.io/mittwald/kubernetes-secret-generator:v3"
PART_OF = "--target-label-selector=app.kubernetes.io/part-of"
SSA = "--apply-strategy=server-side-apply"
OTHER = "vaults/Prod/items/Other"
ON, OFF = {metadata_keys.AUTO_RESTART: "true"}, {metadata_keys.AUTO_RESTART: "false"}
FINALIZER = {"finalizers": [metadata_keys.OPERATOR_FINALIZER]}
DELETED = {"deletionTimestamp": ago(60)}
REFUSED = "sync hook failed (version=v2): unsupported status code: 401 body: {}"
NO_ANSWER = "sync hook failed (version=v2): http error: connection refused"
TLS = "kubernetes.io/tls"
ARGO = {"argocd.argoproj.io/tracking-id": "app:apps/Deployment:app/web"}


def cases(start, **changes):
    for name, (change, *codes) in changes.items():
        assert name not in CASES
        CASES[name] = (start, change, set(codes))


def steps(*changes):
    return lambda cluster: [change(cluster) for change in changes]


def probed(findings):
    findings = list(findings)
    return lambda cluster: setattr(cluster, "probed", findings)


ANSWERS = probed([note("1password-answers", None, "It was asked from here.")])


def kept(cluster):
    cluster.secret("kept", cluster.item("kept"))
    namespace = Resource(cluster.get("Namespace", "app")).as_owner(controller=False)
    cluster.set_metadata("Secret", "kept", ownerReferences=[namespace])


def merging(cluster):
    spec = {"itemPath": OTHER, "secret": {"name": "db", "mode": "Merge"}}
    key = metadata_keys.MERGED + manifests.record_id(Resource(cluster.item("more", spec=spec)))
    record = json.dumps({"parent": "OnePasswordItem/more", "keys": ["more"]})
    cluster.get("Secret", "db")["metadata"]["annotations"] |= {
        key: record,
        metadata_keys.ALLOW_MERGE: "true",
    }


def without_item(name):
    return lambda cluster: cluster.remove(ITEM, name)


def suspended(ready):
    return lambda cluster: cluster.item(
        "paused", ready, "Suspended", condition("Suspended", "True", "Suspended")
    )


cases(
    DoctorCluster.healthy,
    kept_and_asked_for=(kept,),
    kept_and_left=(steps(kept, without_item("kept")), "note secret-kept"),
    merged_keys=(merging,),
    merged_keys_left=(steps(merging, without_item("more")), "note keys-kept"),
    suspended=(suspended("True"), "note suspended"),
    suspended_with_no_secret=(suspended("Unknown"), "warning suspended"),
)


def on_kubernetes(version):
    return lambda cluster: setattr(cluster, "version", version)


def engine_with(limit, *variables, **mebibytes):
    def change(cluster):
        (container,) = cluster.engine(ENGINE_IMAGE, SSA)["spec"]["template"]["spec"]["containers"]
        container["resources"] = {"limits": {"memory": limit} if limit else {}}
        container["env"] = [{"name": name, "value": "1"} for name in variables]
        cluster.sizes = {kind: size * 2**20 for kind, size in mebibytes.items()}

    return change


def service_account(cluster):
    (container,) = cluster.get("Deployment", "ophooks")["spec"]["template"]["spec"]["containers"]
    container["env"].append({"name": "OP_SERVICE_ACCOUNT_TOKEN", "value": CANARY})


def stopped_operator(**env):
    return lambda cluster: cluster.operator(replicas=0, ready=0, **env)


def on_watch(reason, message="", seconds=10):
    return lambda c: c.engine_event(c.get(DECORATOR, "ophooks-watch"), reason, message, seconds)


def watch_fails(message, seconds=10, count=25):
    return lambda c: c.engine_event(WATCH, "SyncError", message, seconds, count)


def sync_fails(kind, name, message, seconds, count):
    return lambda c: c.engine_event(c.get(kind, name), "SyncError", message, seconds, count)


def undiscovered_crd(seconds):
    def change(cluster):
        cluster.set_metadata(CRD, ITEM_CRD, creationTimestamp=ago(seconds))
        controller = cluster.get("CompositeController", "ophooks-items")
        cluster.engine_event(controller, "CreateError", "discovery: can't find resource")

    return change


def hook_sent_an_event(seconds):
    return lambda c: c.event(c.get("Deployment", "web"), "Restarted", seconds=seconds)


def available(seconds):
    since = [{"type": "Available", "status": "True", "lastTransitionTime": ago(seconds)}]
    return lambda c: c.get("Deployment", "ophooks")["status"].update(conditions=since)


def job(cluster):
    """A workload that has the Secret that it asks for."""
    workload = cluster.workload("Job", "job", asking("made"))
    cluster.secret("made", workload)
    return workload


def run_image(cluster, image, labels=None):
    cluster.set_metadata("Deployment", "ophooks", labels=labels or {})
    pod = cluster.get("Deployment", "ophooks")["spec"]["template"]["spec"]
    pod["containers"][0]["image"] = image


def crd_properties(cluster, name=ITEM_CRD):
    return cluster.get(CRD, name)["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]


def no_items(cluster):
    cluster.remove(ITEM, "db")
    cluster.remove("Secret", "db")
    cluster.remove("Deployment", "web")


def warned_before(nudge):
    """A filled Secret at version 3, which was nudged after it had a warning."""
    text = nudge if nudge == "denied" else json.dumps({PATH: f"{IDS}@{nudge}"})
    return lambda c: c.event(
        c.secret("x", written=5, annotations={metadata_keys.NUDGE: text}), "Any"
    )


def web(annotations, template=None, kind="Deployment", secret="db"):
    return lambda c: c.workload(kind, "web", annotations, template, pods.env_from(secret))


def in_git(template_annotations):
    return applied(spec={"template": {"metadata": {"annotations": template_annotations}}})


cases(
    DoctorCluster.healthy,
    crd_missing=(
        lambda c: c.remove(CRD, ITEM_CRD),
        "error crd-missing",
        "error controller-failed",
    ),
    operators_crd=(lambda c: c.crd(ITEM, "spec.itemPath"), "error crd-foreign"),
    older_crd=(
        lambda c: crd_properties(c)["spec"]["properties"].pop("type"),
        "warning crd-outdated",
    ),
    crd_of_the_first_release=(
        lambda c: c.set_metadata(CRD, ITEM_CRD, labels={}),
        "warning crd-version",
    ),
    image_of_another_release=(lambda c: run_image(c, "ophooks:9.9.9"), "warning crd-version"),
    image_of_no_known_release=(lambda c: run_image(c, "ophooks:mine"),),
    label_of_another_release=(
        lambda c: run_image(c, "ophooks:mine", {"app.kubernetes.io/version": "9.9.9"}),
        "warning crd-version",
    ),
    newer_crd=(lambda c: crd_properties(c).update(more={}),),
    prunable_crd=(
        lambda c: c.set_metadata(CRD, ITEM_CRD, annotations={}),
        "warning crd-unprotected",
    ),
    deleted_crd=(lambda c: c.set_metadata(CRD, ITEM_CRD, **DELETED), "error crd-terminating"),
    our_generators=(DoctorCluster.generators,),
    older_generator_crd=(
        steps(
            DoctorCluster.generators,
            lambda c: crd_properties(c, GENERATOR_CRD)["spec"]["properties"].pop("revision"),
        ),
        "warning crd-outdated",
    ),
    prunable_generator_crd=(
        steps(
            DoctorCluster.generators, lambda c: c.set_metadata(CRD, GENERATOR_CRD, annotations={})
        ),
        "warning crd-unprotected",
    ),
    generator_without_controller=(lambda c: c.generator("s"), "warning not-served"),
    generator_given_back=(lambda c: (c.generator("s"), c.program("generator", MITTWALD)),),
    mittwald_stopped=(lambda c: c.add("StringSecret", "theirs", status={"secret": {}}),),
    our_generators_on_mittwalds_crd=(
        steps(DoctorCluster.generators, lambda c: c.crd("StringSecret", "status.secret")),
        "error crd-foreign",
    ),
    mittwald_alone=(
        steps(
            lambda c: c.crd("StringSecret", "status.secret"),
            lambda c: c.add("StringSecret", "theirs"),
            lambda c: c.program("generator", MITTWALD),
        ),
    ),
    mittwald_beside_our_generators=(
        steps(
            DoctorCluster.generators,
            lambda c: c.program("generator", MITTWALD),
        ),
        "error generator-running",
    ),
    no_engine_crd=(
        lambda c: c.remove(CRD, resource_name(DECORATOR)),
        "error metacontroller-missing",
    ),
    old_engine_crd=(lambda c: c.crd(DECORATOR, "spec.hooks.sync"), "error metacontroller-crd-old"),
    second_engine=(
        lambda c: c.program("ours", "metacontroller:v4.17.2", [SSA, f"{PART_OF}=ophooks"]),
        "warning metacontroller-twice",
    ),
    engine_for_others=(
        lambda c: c.program("theirs", "metacontroller:v4.9.0", [f"{PART_OF}!=ophooks"]),
    ),
    engine_for_others_only=(
        lambda c: c.engine("metacontroller:v4.17.2", SSA, f"{PART_OF}!=ophooks"),
        "warning metacontroller-not-found",
    ),
    old_engine=(lambda c: c.engine("metacontroller:v4.9.20", SSA), "error metacontroller-old"),
    oldest_engine_that_works=(lambda c: c.engine("mirror:5000/metacontroller:4.16.0-debug", SSA),),
    next_major_engine=(lambda c: c.engine("metacontroller:v5.0.0@sha256:12", SSA),),
    engine_by_digest=(
        lambda c: c.engine("mirror:5000/metacontroller@sha256:12", SSA),
        "warning metacontroller-version-unknown",
    ),
    engine_down=(lambda c: c.engine(ENGINE_IMAGE, SSA, ready=0), "error metacontroller-down"),
    no_engine=(lambda c: c.remove("StatefulSet", "engine"), "warning metacontroller-not-found"),
    default_strategy=(lambda c: c.engine(ENGINE_IMAGE), "warning default-apply-strategy"),
    later_flag_wins=(
        lambda c: c.engine(ENGINE_IMAGE, SSA, "--apply-strategy=dynamic-apply"),
        "warning default-apply-strategy",
    ),
    flag_in_two_words=(lambda c: c.engine(ENGINE_IMAGE, "-apply-strategy", "server-side-apply"),),
    loud_engine=(lambda c: c.engine(ENGINE_IMAGE, SSA, "--zap-log-level=5"), "warning data-in-log"),
    quiet_engine=(lambda c: c.engine(ENGINE_IMAGE, SSA, "--zap-log-level=4"),),
    development_log=(lambda c: c.engine(ENGINE_IMAGE, "--zap-devel", SSA), "warning data-in-log"),
    production_log=(lambda c: c.engine(ENGINE_IMAGE, SSA, "--zap-devel=false"),),
    old_kubernetes=(on_kubernetes("v1.29.15-eks-1"), "error kubernetes-old"),
    oldest_kubernetes=(on_kubernetes("v1.30.0+k3s1"),),
    helm_releases=(
        engine_with("1Gi", "GOMEMLIMIT", Secret=255),
        "warning metacontroller-memory-low",
    ),
    higher_limit=(engine_with("1.5G", "GOMEMLIMIT", Secret=255), "note metacontroller-memory"),
    no_gomemlimit=(engine_with("1.5G", Secret=255), "warning metacontroller-memory-low"),
    no_limit=(engine_with("", Secret=255),),
    many_pods=(engine_with("1Gi", Secret=1, Pod=100), "warning metacontroller-memory-low"),
    many_pods_left_out=(
        steps(engine_with("1Gi", Secret=1, Pod=100), lambda c: c.remove(DECORATOR, "ophooks-pods")),
        "note metacontroller-memory",
    ),
    secrets_not_measured=(engine_with("1Gi", Pod=100),),
    service_account=(service_account, "note dates-by-service-account"),
    from_connect_to_service_account=(
        steps(service_account, stopped_operator()),
        "note dates-by-service-account",
        "warning dates-differ",
    ),
    from_service_account_to_connect=(
        stopped_operator(OP_SERVICE_ACCOUNT_TOKEN=CANARY),
        "warning dates-differ",
    ),
    from_connect_to_connect=(stopped_operator(),),
    copied_data=(
        lambda c: c.secret(
            "db",
            c.get(ITEM, "db"),
            annotations={metadata_keys.LAST_APPLIED: f'{{"data": {{"a": "{CANARY}"}}}}'},
        ),
        "warning data-in-annotation",
    ),
    copy_without_data=(
        lambda c: c.secret(
            "db", c.get(ITEM, "db"), annotations={metadata_keys.LAST_APPLIED: '{"kind": "Secret"}'}
        ),
    ),
    another_controllers_copy=(
        lambda c: c.add("Secret", "x", "app", {metadata_keys.LAST_APPLIED: ""}),
    ),
    no_watch=(lambda c: c.remove(DECORATOR, "ophooks-watch"), "error controller-missing"),
    pods_left_out=(lambda c: c.remove(DECORATOR, "ophooks-pods"),),
    rollouts_without_crd=(
        lambda c: c.keep(shipped("components/rollouts/controller.yaml")),
        "error controller-failed",
    ),
    rollouts_with_crd=(
        lambda c: (c.crd("Rollout"), c.keep(shipped("components/rollouts/controller.yaml"))),
    ),
    failed_start=(steps(on_watch("Started"), on_watch("CreateError")), "error controller-failed"),
    new_crd=(undiscovered_crd(30), "note controller-starting"),
    crd_never_discovered=(undiscovered_crd(130), "error controller-failed"),
    started_in_the_same_second=(steps(on_watch("CreateError"), on_watch("Started")),),
    service_down=(
        lambda c: c.get("Deployment", "ophooks").update(status={}),
        "error service-down",
        "unchecked 1password-unknown",
    ),
    no_service=(lambda c: c.remove("Deployment", "ophooks"), "warning service-not-found"),
    no_answer=(steps(watch_fails(NO_ANSWER), available(60)), "error hook-unreachable"),
    no_answer_while_starting=(steps(watch_fails(NO_ANSWER), available(5)),),
    no_answer_until_the_service_had_a_route=(steps(watch_fails(NO_ANSWER), available(11)),),
    no_answer_after_starting_either=(
        steps(
            watch_fails(NO_ANSWER, seconds=90),
            available(60),
            sync_fails("Deployment", "ophooks", NO_ANSWER, seconds=40, count=14),
        ),
        "error hook-unreachable",
    ),
    no_answer_while_another_hook_works=(
        steps(watch_fails(NO_ANSWER), hook_sent_an_event(5)),
        "error hook-unreachable",
    ),
    a_wrong_ca_before_the_pods_were_replaced=(
        steps(watch_fails("http error: tls: failed to verify certificate"), available(5)),
        "error hook-unreachable",
    ),
    no_answer_for_a_moment=(watch_fails(NO_ANSWER, seconds=40, count=24),),
    no_answer_and_no_events_left=(watch_fails(NO_ANSWER, seconds=40), "error hook-unreachable"),
    no_answer_and_few_events_allowed=(
        steps(
            lambda c: c.engine(ENGINE_IMAGE, SSA, "--events-burst=5"),
            watch_fails(NO_ANSWER, seconds=40, count=5),
        ),
        "error hook-unreachable",
    ),
    failed_and_retried=(sync_fails(ITEM, "db", "exceeded quota", seconds=100, count=14),),
    failed_and_not_yet_retried=(
        sync_fails(ITEM, "db", "exceeded quota", seconds=100, count=15),
        "warning sync-failed",
    ),
    refused_write=(
        lambda c: c.engine_event(c.get(ITEM, "db"), "SyncError", "exceeded quota"),
        "warning sync-failed",
    ),
    failing_hook=(watch_fails(REFUSED.replace("401", "503")), "warning sync-failed"),
    lost_race=(watch_fails("the object has been modified; please apply your changes"),),
    another_controllers_failure=(
        lambda c: c.engine_event(c.get("Deployment", "web"), "SyncError", REFUSED),
    ),
    refused_token=(watch_fails(REFUSED, seconds=310), "error token-refused"),
    refused_long_ago=(watch_fails(REFUSED, seconds=400),),
    refused_before_a_restart=(steps(watch_fails(REFUSED), on_watch("Started", seconds=5)),),
    no_token_secret=(lambda c: c.hook_tokens.update({TOKEN_SECRET: None}), "error token-missing"),
    token_under_another_key=(lambda c: c.hook_token("x" * 32, key="next"), "error token-missing"),
    blank_token=(lambda c: c.hook_token(" \n"), "error token-missing"),
    two_tokens_in_one_key=(lambda c: c.hook_token(f"{CANARY}\n{CANARY}"), "error token-malformed"),
    token_with_a_line_end=(lambda c: c.hook_token("x" * 32 + "\r\n"),),
    short_token=(lambda c: c.hook_token(CANARY), "warning token-weak"),
    token_one_character_short=(lambda c: c.hook_token("x" * 31), "warning token-weak"),
    pruned_authorization=(
        lambda c: c.get(DECORATOR, "ophooks-workloads")["spec"]["hooks"]["customize"][
            "webhook"
        ].pop("authorization"),
        "error token-not-sent",
    ),
    answers_here=(ANSWERS, "note 1password-answers"),
    bad_setting=(
        probed(onepassword.probe({"OP_CONNECT_HOST": "x"})),
        "unchecked 1password-bad-setting",
    ),
    answers_here_but_not_the_pods=(
        steps(ANSWERS, lambda c: c.item("db", "True", "Unreachable")),
        "note 1password-answers",
        "error 1password-fails",
        "warning not-synced",
    ),
    outage_in_an_event=(
        lambda c: c.event(job(c), "Unreachable"),
        "warning 1password-failed",
        "warning warning-event",
    ),
    outage_before_the_last_write=(lambda c: c.event(job(c), "Unreachable", seconds=700),),
    only_a_workload_shows_that_it_works=(steps(no_items, job),),
    nothing_asks=(
        no_items,
        "note 1password-unknown",
    ),
    plain_text_shows_nothing_of_1password=(
        steps(no_items, lambda c: c.item("text", spec={"data": {"a": "b"}})),
        "note 1password-unknown",
    ),
    generated_value_shows_nothing_of_1password=(
        steps(no_items, DoctorCluster.generators, lambda c: c.generator("s")),
        "note 1password-unknown",
    ),
    generators_reference_shows_that_1password_works=(
        steps(
            no_items,
            DoctorCluster.generators,
            lambda c: c.generator("s", templates={"a": "op://a/b/c"}),
        ),
    ),
    no_credentials=(
        lambda c: c.item("db", "True", "NotConfigured"),
        "error 1password-fails",
        "warning not-synced",
    ),
    broken_policy=(
        lambda c: c.item("db", "True", "PolicyUnreadable"),
        "error 1password-fails",
        "warning not-synced",
    ),
    withdrawn_rule=(lambda c: c.item("new", "True", "PolicyDenied"), "warning not-synced"),
    lost_values=(
        steps(DoctorCluster.generators, lambda c: c.event(c.generator("s"), "ValuesReplaced")),
        "warning warning-event",
    ),
    old_secret_kept=(
        lambda c: c.event(c.get(ITEM, "db"), "OldSecretKept"),
        "warning warning-event",
    ),
    warned_as_it_was_written=(
        lambda c: c.event(job(c), "DuplicateKeys", seconds=600),
        "warning warning-event",
    ),
    denial_is_no_write=(warned_before("denied"), "warning warning-event"),
    nudge_is_no_write=(warned_before(4), "warning warning-event"),
    nudge_that_was_followed=(warned_before(3),),
    nudge_that_was_overtaken=(warned_before(2),),
    generators_ask_for_one_name=(
        steps(
            DoctorCluster.generators,
            lambda c: [c.generator(name, secret={"name": "x"}) for name in "ab"],
        ),
        "warning rivals",
    ),
    reason_of_a_later_release=(lambda c: c.item("new", "False", "Unheard"), "error not-ready"),
    pending=(lambda c: c.item("new", "Unknown", "Writing"), "error not-ready"),
    stalled=(
        lambda c: c.item(
            "new", "False", "InvalidSpec", condition("Stalled", "True", "InvalidSpec")
        ),
        "error not-ready",
    ),
    stale=(lambda c: c.item("new", "True", "ItemNotFound"), "warning not-synced"),
    held_back=(lambda c: c.item("new", "True", "UpdatesIgnored"), "note not-synced"),
    clashing_keys=(
        lambda c: c.item("db", "True", "Synced", condition("KeyClash", "True", "DuplicateKeys")),
        "warning condition",
    ),
    duplicate_title_is_told_once=(
        lambda c: c.event(
            c.item("db", "True", "Synced", condition("DuplicateTitle", "True", "DuplicateTitle")),
            "DuplicateTitle",
        ),
        "warning condition",
    ),
    never_answered=(
        lambda c: c.item("new", status={"observedGeneration": -1}),
        "error not-answered",
    ),
    edit_not_answered=(
        lambda c: c.item("new")["metadata"].update(generation=2),
        "error not-answered",
    ),
    being_deleted=(lambda c: c.item("new", "False", "ItemNotFound", metadata=DELETED),),
    failing_generator=(
        steps(DoctorCluster.generators, lambda c: c.item("s", "False", "Any", kind="StringSecret")),
        "error not-ready",
    ),
    namespace_left_out=(lambda c: c.settings(WATCH_NAMESPACE="a, b"), "warning not-served"),
    namespace_named=(lambda c: c.settings(WATCH_NAMESPACE="a, app"),),
    half_a_pair=(
        lambda c: c.workload("Job", "j", {metadata_keys.ITEM_PATH: PATH}),
        "error bad-annotation",
    ),
    malformed_rollout=(
        lambda c: c.workload("Rollout", "r", reads={"volumes": {"name": "x"}}),
        "warning bad-template",
        "warning map-incomplete",
    ),
    malformed_pull_secrets=(
        lambda c: c.workload("Rollout", "r", reads={"imagePullSecrets": ["x"]}),
        "warning bad-template",
        "warning map-incomplete",
    ),
    workload_without_secret=(lambda c: c.workload("Pod", "p", asking("x")), "error secret-missing"),
    unfilled=(
        lambda c: c.add("Secret", "x", "app", {metadata_keys.ITEM_PATH: PATH}),
        "error secret-unfilled",
    ),
    waiting_to_be_filled=(lambda c: c.secret("x", items={}), "error secret-unfilled"),
    filled=(lambda c: c.secret("x"),),
    failed_restart=(
        lambda c: c.event(c.get("Deployment", "web"), "RestartFailed"),
        "warning warning-event",
    ),
    restart=(lambda c: c.event(c.get("Deployment", "web"), "Restarted"),),
    item_in_conflict=(lambda c: c.item("new", "False", "SecretConflict"), "error conflict"),
    workload_meets_a_strangers_secret=(
        lambda c: (c.add("Secret", "x"), c.workload("Job", "j", asking("x"))),
        "error conflict",
    ),
    workload_meets_an_items_secret=(
        lambda c: c.workload("Job", "j", asking("db")),
        "error conflict",
    ),
    workload_asks_twice=(
        lambda c: job(c)["metadata"]["annotations"].update(asking("made", OTHER, ".b")),
        "error conflict",
    ),
    second_workload_wants_another_item=(
        steps(
            job,
            lambda c: c.event(
                c.workload("Job", "second", asking("made", OTHER)), "SecretConflict", '"made" is'
            ),
        ),
        "error conflict",
    ),
    conflict_that_was_fixed=(lambda c: c.event(job(c), "SecretConflict", '"made" is'),),
    shared_under_two_spellings=(
        lambda c: c.secret(
            "x", c.workload("Job", "a", asking("x")), c.workload("Job", "b", asking("x", OTHER))
        ),
    ),
    owned_secret_asks_to_be_filled=(
        lambda c: c.operators_secret("x", c.add("ConfigMap", "c"))["metadata"]["annotations"].pop(
            metadata_keys.ITEM_VERSION
        ),
        "error conflict",
    ),
    both_operators=(DoctorCluster.operator, "error operator-overlaps"),
    operator_under_another_image=(
        lambda c: c.operator(image="own", OPERATOR_NAME="onepassword-connect-operator"),
        "error operator-overlaps",
    ),
    operator_stopped=(lambda c: c.operator(replicas=0),),
    connect_is_no_operator=(lambda c: c.program("connect", "1password/connect-api:1.7"),),
    operator_in_its_own_namespace=(
        steps(
            lambda c: c.settings(WATCH_NAMESPACE="app"),
            lambda c: c.operator(WATCH_NAMESPACE={"fieldRef": {"fieldPath": "metadata.namespace"}}),
        ),
        "note operator-running",
    ),
    finalizer=(lambda c: c.set_metadata(ITEM, "db", **FINALIZER), "warning finalizer"),
    another_finalizer=(lambda c: c.set_metadata(ITEM, "db", finalizers=["example.com/x"]),),
    stuck=(
        lambda c: c.set_metadata("Deployment", "web", **FINALIZER, **DELETED),
        "error finalizer-stuck",
    ),
    setting_not_carried_over=(
        lambda c: c.operator(replicas=0, AUTO_RESTART="true"),
        "warning move-setting",
    ),
    setting_carried_over=(
        lambda c: (c.operator(replicas=0, AUTO_RESTART="true"), c.settings(AUTO_RESTART="1")),
    ),
    type_yet_to_be_applied_again=(
        lambda c: c.set_metadata(ITEM, "db", annotations=applied(spec={"type": TLS})),
        "warning move-type",
    ),
    type_that_ophooks_wrote=(lambda c: c.item("db", spec={"itemPath": PATH, "type": TLS}),),
    empty_annotations=(web(ON | ARGO | in_git({})), "warning argocd-diff"),
    null_annotations=(web(ARGO | in_git(None), ON, "DaemonSet"), "warning argocd-diff"),
    restarts_by_setting=(
        steps(web(ARGO | in_git({})), lambda c: c.settings(AUTO_RESTART="true")),
        "warning argocd-diff",
    ),
    restarts_by_namespace=(
        steps(web(ARGO | in_git({})), lambda c: c.set_metadata("Namespace", "app", annotations=ON)),
        "warning argocd-diff",
    ),
    tracked_by_field_manager=(
        steps(
            web(ON | in_git({})),
            lambda c: c.set_metadata(
                "Deployment", "web", managedFields=[{"manager": "argocd-controller"}]
            ),
        ),
        "warning argocd-diff",
    ),
    restart_annotation_in_git=(
        web(ON | ARGO | in_git({metadata_keys.LAST_RESTARTED: "x"})),
        "warning argocd-diff",
    ),
    baseline_in_git=(
        web(ON | ARGO | applied(metadata={"annotations": {metadata_keys.BASELINE: "x"}})),
        "warning argocd-diff",
    ),
    restart_at_in_git=(
        web(ON | ARGO | applied(spec={"restartAt": "x"}), kind="Rollout"),
        "warning argocd-diff",
        "warning restart-downtime",
    ),
    not_in_argo=(web(ON | in_git({})), "note argocd-diff"),
    restarts_off=(web(ARGO | in_git({})),),
    some_annotation=(web(ON | ARGO | in_git({"team": "a"})),),
    no_annotations_key=(web(ON | ARGO | applied(spec={"template": {"metadata": {}}})),),
    reads_no_secret_of_ours=(
        web(ON | ARGO | in_git({}), secret="other"),
        "warning reads-no-secret",
    ),
    rollouts_keep_their_template=(
        web(ON | ARGO | in_git({}), kind="Rollout"),
        "warning restart-downtime",
    ),
    null_data=(lambda c: c.secret("filled", annotations=applied(data=None)), "warning placeholder"),
    placeholder=(
        lambda c: c.secret("filled", annotations=applied(stringData={"password": CANARY})),
        "warning placeholder",
    ),
    placeholder_for_the_type=(
        lambda c: c.secret(
            "filled", annotations=applied(type="kubernetes.io/basic-auth", data={"password": ""})
        ),
        "note placeholder",
    ),
    own_keys=(lambda c: c.secret("filled", annotations=applied(data={"own": "", "b": "eA=="})),),
    empty_data_elsewhere=(lambda c: c.add("Secret", "theirs", annotations=applied(data={})),),
    jobs_never_restart=(web(ON | ARGO | in_git({}), kind="Job"),),
)


def reads(spec, kind="Deployment", **status):
    return lambda c: c.workload(kind, "web", reads=spec).update(status=status)


def theirs(*field_sets):
    managed = [{"fieldsV1": fields} for fields in field_sets]
    return lambda c: c.add("Secret", "theirs", metadata={"managedFields": managed})


def rotated(seconds):
    def change(cluster):
        annotations = cluster.get("Secret", "db")["metadata"]["annotations"]
        record = json.loads(annotations[metadata_keys.RECORD])
        record["changed"] = {"at": ago(seconds), "keys": ["password"]}
        record["keys"].append("username")
        annotations[metadata_keys.RECORD] = json.dumps(record)

    return change


def pod(seconds, kind="Deployment", **status):
    def add(cluster):
        owner = cluster.get(kind, "web")
        spec = owner["spec"]["template"]["spec"]
        for made in ("ReplicaSet", "Pod") if kind == "Deployment" else ("Pod",):
            owners = [Resource(owner).as_owner(controller=True)]
            metadata = {"ownerReferences": owners, "creationTimestamp": ago(seconds)}
            owner = cluster.add(made, f"web-{seconds}", metadata=metadata, status=status)
        owner["spec"] = spec

    return add


def made(seconds):
    return lambda c: c.set_metadata("Secret", "db", creationTimestamp=ago(seconds))


def rollout(annotations, replicas):
    return steps(
        web(annotations, kind="Rollout"),
        lambda c: c.get("Rollout", "web")["spec"].update(replicas=replicas),
    )


cases(
    DoctorCluster.healthy,
    absent_secret=(reads(pods.volume("typo")), "warning reads-no-secret"),
    absent_optional_secret=(reads(pods.optional(pods.volume("typo"))),),
    absent_secret_of_a_cron_job=(reads(pods.volume("typo"), "CronJob"), "warning reads-no-secret"),
    absent_secret_of_an_ended_pod=(reads(pods.volume("typo"), "Pod", phase="Succeeded"),),
    absent_secret_of_an_ended_job=(
        reads(pods.volume("typo"), "Job", conditions=[condition("Complete", "True", "")]),
    ),
    absent_key=(reads(pods.env("db", "typo")), "warning reads-no-key"),
    absent_optional_key=(reads(pods.optional(pods.env("db", "typo"))),),
    key_in_our_record=(reads(pods.env("db", "password")),),
    absent_key_of_theirs=(
        steps(theirs({"f:data": {"f:a": {}}}), reads(pods.volume("theirs", "a", "b"))),
        "warning reads-no-key",
    ),
    keys_of_two_managers=(
        steps(
            theirs({"f:data": {"f:a": {}}}, {"f:stringData": {"f:b": {}}}),
            reads(pods.volume("theirs", "a", "b")),
        ),
    ),
    keys_that_no_metadata_shows=(steps(theirs(), reads(pods.env("theirs", "a"))),),
    pod_from_before_a_change=(steps(rotated(600), pod(700), pod(5)), "warning pods-outdated"),
    pod_from_after_a_change=(steps(rotated(600), pod(500)),),
    pod_that_has_ended=(steps(rotated(600), pod(700, phase="Failed")),),
    container_from_after_a_change=(
        steps(
            rotated(600),
            pod(
                700,
                containerStatuses=[{"name": "main", "state": {"running": {"startedAt": ago(9)}}}],
            ),
        ),
    ),
    change_to_another_key=(steps(rotated(600), reads(pods.env("db", "username")), pod(700)),),
    old_pod_of_a_daemon_set=(
        steps(rotated(600), web({}, kind="DaemonSet"), pod(700, "DaemonSet")),
        "warning pods-outdated",
    ),
    pod_from_before_an_optional_secret=(
        steps(made(600), reads(pods.optional(pods.env_from("db"))), pod(700)),
        "warning pods-outdated",
    ),
    pod_that_waited_for_its_secret=(steps(made(600), pod(700)),),
    rollout_of_one=(rollout(ON, 1), "warning restart-downtime"),
    rollout_of_two=(rollout(ON, 2),),
    rollout_of_one_that_never_restarts=(rollout({}, 1),),
)

cases(
    DoctorCluster.before_the_move,
    no_crd_yet=(lambda c: c.remove(CRD, ITEM_CRD), "note crd-missing"),
    operators_finalizer=(lambda c: c.set_metadata(ITEM, "db", **FINALIZER), "note finalizer"),
    operator_is_deleting=(
        lambda c: c.set_metadata("Deployment", "web", **FINALIZER, **DELETED),
        "note finalizer",
    ),
    operator_fails=(lambda c: c.operators_item("new", "False"), "warning operator-not-ready"),
    refused_type=(
        lambda c: c.operators_item("new", type="kubernetes.io/service-account-token"),
        "warning bad-spec",
    ),
    path_without_name=(web({metadata_keys.ITEM_PATH: PATH}), "warning bad-annotation"),
    item_meets_a_strangers_secret=(
        lambda c: (c.operators_item("new"), c.add("Secret", "new")),
        "warning conflict",
    ),
    item_and_deployment_write_one_secret=(web(asking("db")), "warning conflict"),
    deployments_overwrite_each_other=(
        lambda c: (
            c.operators_secret("x", c.workload("Deployment", "a", asking("x"))),
            c.workload("Deployment", "b", asking("x", OTHER)),
        ),
        "warning rivals",
    ),
    deployments_share=(
        lambda c: (
            c.operators_secret("x", c.workload("Deployment", "a", asking("x"))),
            c.workload("Deployment", "b", asking("x")),
        ),
    ),
    pruned_type=(
        lambda c: c.operators_item("db", annotations=applied(spec={"type": TLS})),
        "warning move-type",
    ),
    stored_type=(
        lambda c: c.operators_item("db", spec={"itemPath": PATH, "type": TLS}),
        "warning move-type",
    ),
    type_in_both_places=(
        lambda c: c.operators_item("db", annotations=applied(spec={"type": TLS}), type=TLS),
    ),
    opaque_type=(lambda c: c.operators_item("db", annotations=applied(spec={"type": "Opaque"})),),
    ignored_kind=(web(asking("x"), kind="StatefulSet"), "warning move-annotation"),
    ignored_suffix=(web(asking("x") | asking("y", suffix=".y")), "warning move-annotation"),
    template_hidden_by_metadata=(
        web({"operator.1password.io/inject": "main"}, asking("x")),
        "warning move-annotation",
    ),
    template_that_the_operator_reads=(web(OFF, asking("X_Y")),),
    stateful_set_begins_to_restart=(web(ON, kind="StatefulSet"), "warning move-restarts-begin"),
    switch_on_the_template=(web({}, ON), "warning move-restarts-begin"),
    switch_on_the_deployment=(web(ON),),
    template_overrules_namespace=(
        steps(web({}, OFF), lambda c: c.set_metadata("Namespace", "app", annotations=ON)),
        "warning move-restarts-end",
    ),
    template_overrules_secret=(
        steps(web({}, OFF), lambda c: c.operators_secret("db", c.get(ITEM, "db"), annotations=ON)),
        "warning move-restarts-end",
    ),
    plain_secret=(
        lambda c: c.add("Secret", "x", "app", {metadata_keys.ITEM_PATH: PATH}),
        "warning move-fill",
    ),
    secret_that_only_the_poll_kept=(lambda c: c.operators_secret("x"), "warning move-orphan"),
    secret_of_an_old_item_name=(
        lambda c: c.operators_secret("x", c.get("Deployment", "web")),
        "warning move-orphan",
    ),
    tracking_label=(
        lambda c: c.set_metadata("Secret", "db", labels={"app.kubernetes.io/instance": "a"}),
        "note move-labels",
    ),
    own_label=(lambda c: c.set_metadata("Secret", "db", labels={"team": "a"}),),
    operators_flag=(lambda c: c.operator("--enable-annotations", "-x"), "warning move-setting"),
    operators_flag_off=(lambda c: c.operator("--allow-empty-values=false"),),
    operators_namespaces=(lambda c: c.operator(WATCH_NAMESPACE="app"), "warning move-setting"),
    managed_connect=(lambda c: c.operator(MANAGE_CONNECT="true"), "note move-connect"),
)


def reloader_component(cluster):
    for name in ("ophooks-workloads", "ophooks-rollouts"):
        controller = shipped("controllers/workloads.yaml")
        controller["metadata"]["name"] = name
        controller["spec"]["hooks"]["sync"]["webhook"]["path"] = "/v1/reloader/sync"
        cluster.keep(controller)


def real_reloader(*flags, **options):
    return lambda c: c.program("reloader", "ghcr.io/stakater/reloader:v1", flags, **options)


def waiting(text):
    baseline = {"secrets": {"db": ""}, "waiting": {"db": {"at": ago(60), "seal": ""}}}
    return web(ON | reloader.window(text) | {metadata_keys.BASELINE: json.dumps(baseline)})


AUTO, PATTERN = web(reloader.AUTO), web(reloader.named("Secret", "db-.*"))
TWICE = "warning reloader-overlaps"

cases(
    DoctorCluster.healthy,
    restart_waits=(waiting("02:00-04:00"), "note restart-waiting"),
    unreadable_window=(waiting("2-4"), "note restart-waiting", "error bad-restart-window"),
    nothing_serves_reloader=(AUTO, "note reloader-not-served"),
    component_serves_reloader=(steps(AUTO, reloader_component),),
    only_reloader_restarts=(steps(AUTO, real_reloader()),),
    both_serve_reloader=(
        steps(AUTO, reloader_component, real_reloader()),
        "warning reloader-running",
        TWICE,
    ),
    reloader_elsewhere=(
        steps(AUTO, reloader_component, real_reloader("--namespaces-to-ignore=a,app")),
        "warning reloader-running",
    ),
    reloader_stopped=(steps(AUTO, reloader_component, real_reloader(replicas=0, ready=0)),),
    switch_beside_reloader=(steps(web(ON | reloader.AUTO), real_reloader()), TWICE),
    switch_beside_reload_all=(steps(web(ON), real_reloader("--auto-reload-all")), TWICE),
    switch_for_other_secret=(steps(web(ON | reloader.typed_auto("ConfigMap")), real_reloader()),),
    pattern_before_the_move=(PATTERN, "note reloader-annotation"),
    pattern_after_it=(steps(PATTERN, reloader_component), "warning reloader-annotation"),
    reloader_restarts_one_replica=(
        steps(reloader_component, web(reloader.AUTO, kind="Rollout")),
        "warning restart-downtime",
    ),
)


def previewed(kind=ITEM, **fields):
    preview = Preview(note("keys-same", "Secret app/db", "The same."), "app/db", kind, **fields)
    return lambda cluster: setattr(cluster, "previews", [preview])


def eso(*args):
    return lambda cluster: cluster.program("eso", "ghcr.io/eso/external-secrets:v2.9.0", args)


def secret_of_eso(name, *owners):
    labels = {"reconcile.external-secrets.io/managed": "true"}
    metadata = {"labels": labels, "ownerReferences": list(owners)}
    return lambda cluster: cluster.add("Secret", name, metadata=metadata)


EXTERNAL = {
    "apiVersion": "external-secrets.io/v1",
    "kind": "ExternalSecret",
    "name": "a",
    "uid": "a",
}
HANDOVER = previewed(handover={"labels": {}})
TO_HAND_OVER = ("warning eso-handover", "note keys-same")

cases(
    DoctorCluster.healthy,
    same_keys=(previewed(), "note keys-same"),
    no_component=(previewed("BasicAuth"), "error manifest-not-served", "note keys-same"),
    eso_runs=(steps(HANDOVER, eso()), *TO_HAND_OVER, "warning eso-running"),
    only_its_webhook_runs=(steps(HANDOVER, eso("webhook")), *TO_HAND_OVER),
    eso_and_no_manifests=(steps(eso(), secret_of_eso("x", EXTERNAL)),),
    eso_remains=(steps(previewed(), secret_of_eso("x")), "warning eso-remains", "note keys-same"),
    eso_owns_what_is_merged_into=(
        steps(previewed(is_owner=False), secret_of_eso("db", EXTERNAL)),
        "warning eso-remains",
        "note keys-same",
    ),
)


def staged(name, **baseline):
    annotations = ON | {metadata_keys.BASELINE: json.dumps({"secrets": {"db": ""}} | baseline)}
    return lambda c: c.workload("Deployment", name, annotations, reads=pods.env_from("db"))


def held(reason):
    waiting = {"db": {"at": ago(60), "seal": ""}}
    return staged("web", waiting=waiting, hold={"reason": reason, "since": ago(60)})


def restarted(state):
    return staged("first", restart={"at": ago(60), "from": {"db": ""}, "state": state, "pod": "p"})


cases(
    DoctorCluster.healthy,
    new_pods_start=(restarted("starting"),),
    new_pods_crash=(restarted("crashed"), "error restart-failed"),
    waits_for_its_turn=(held("turn"), "note restart-waiting"),
    waits_behind_a_failure=(held("failure"), "error restart-failed"),
)


def plain_hook(**webhook):
    def change(cluster):
        controller = cluster.get("CompositeController", "ophooks-items")
        controller["spec"]["hooks"]["sync"]["webhook"] |= webhook

    return change


cases(
    DoctorCluster.healthy,
    hook_of_0_2_0=(plain_hook(service={"name": "ophooks", "port": 8080}), "error hook-plain-http"),
    hook_on_loopback=(plain_hook(url="http://127.0.0.1:8080/v1/items/sync"),),
    plain_connect=(lambda c: c.settings(OP_CONNECT_HOST="http://c"), "note connect-plain-http"),
)


def push_manifest(*status):
    return steps(
        lambda c: c.item("up", *status, kind=PUSH, spec={"itemPath": PATH, "secretName": "tls"}),
        lambda c: c.add("Secret", "tls", "app", {metadata_keys.ALLOW_PUSH: "true"}),
    )


def pushing(path=PATH, **record):
    annotations = {metadata_keys.PUSH_TO: path}
    if record:
        written = {"writer": "Secret app/tls", "path": PATH} | record
        annotations[metadata_keys.WRITTEN] = json.dumps(written)
    return lambda cluster: cluster.add("Secret", "tls", "app", annotations)


cases(
    DoctorCluster.healthy,
    pushed=(pushing(item=f"{IDS}@1"), "note pushed"),
    pushed_to_another_item=(pushing(OTHER, item=f"{IDS}@1"), "error not-pushed"),
    push_under_way=(pushing(sent={"id": "1", "at": ago(1)}), "note push-pending"),
    push_refused=(
        pushing(item=f"{IDS}@1", problem={"reason": "ReadOnlyToken", "message": "No."}),
        "error not-pushed",
    ),
    push_not_answered=(pushing(), "error not-pushed"),
    push_to_no_path=(pushing("Postgres"), "error not-pushed"),
    push_manifest=(push_manifest("True", "Synced"), "note pushed"),
    push_manifest_fails=(push_manifest("False", "ReadOnlyToken"), "error not-pushed"),
    no_rules=(
        lambda c: c.event(c.get("Deployment", "web"), "PolicyDenied", policy.no_rules().message),
        "error policy-missing",
        "warning warning-event",
    ),
    no_policy_file=(lambda c: c.settings(POLICY_FILE=""), "warning policy-missing"),
)
