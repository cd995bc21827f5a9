# Tests each push. A tag vX.Y.Z then publishes to the repository that hosts this file.
# actionlint checks it, but it has never run.
name: CI

on:
  push:
  pull_request:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with:
          python-version: "3.13"
      - uses: actions/setup-go@b7ad1dad31e06c5925ef5d2fc7ad053ef454303e # v7.0.0
        with:
          go-version: stable
          cache: false
      - uses: mamba-org/setup-micromamba@d7c9bd84e824b79d2af72a2d4196c7f4300d3476 # v3.0.0
      - name: Download what the cluster tests need, from its makers' releases
        env:
          METACONTROLLER: 4.17.2
          OPERATOR: v1.12.0
        run: |
          container=$(docker create "ghcr.io/metacontroller/metacontroller:v$METACONTROLLER")
          sudo docker cp "$container:/usr/bin/metacontroller" /usr/local/bin/
          curl --fail --silent --show-error --output "$RUNNER_TEMP/metacontroller-crds.yaml" \
            "https://raw.githubusercontent.com/metacontroller/metacontroller/v$METACONTROLLER/deploy/helm/metacontroller/crds/metacontroller-crds-v1.yaml"
          curl --fail --silent --show-error --output "$RUNNER_TEMP/operator-crd.yaml" \
            "https://raw.githubusercontent.com/1Password/onepassword-operator/$OPERATOR/config/crd/bases/onepassword.com_onepassworditems.yaml"
      - name: Lint and test
        env:
          METACONTROLLER_CRDS: ${{ runner.temp }}/metacontroller-crds.yaml
          OPERATOR_CRD: ${{ runner.temp }}/operator-crd.yaml
        # The script installs Debian packages.
        run: sudo --preserve-env env "PATH=$PATH" .ci/run

  e2e:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    env:
      E2E_IMAGE: localhost/ophooks:current
      E2E_PREVIOUS_IMAGE: localhost/ophooks:previous
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          fetch-depth: 0 # The upgrade test starts from an earlier commit.
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with:
          python-version: "3.13"
      - uses: actions/setup-go@b7ad1dad31e06c5925ef5d2fc7ad053ef454303e # v7.0.0
        with:
          go-version: stable
          cache: false
      - uses: mamba-org/setup-micromamba@d7c9bd84e824b79d2af72a2d4196c7f4300d3476 # v3.0.0
      - name: Install the clients and kind
        run: |
          make tools
          GOBIN="$PWD/.tools/bin" go install sigs.k8s.io/kind@v0.30.0
          echo "$PWD/.tools/bin" >>"$GITHUB_PATH"
          echo "E2E_KUBECONFIG=$RUNNER_TEMP/kubeconfig" >>"$GITHUB_ENV"
      - name: Start a cluster with both images
        run: |
          docker build --tag "$E2E_IMAGE" .
          git archive "$(cat tests/e2e/previous-release)" | docker build --tag "$E2E_PREVIOUS_IMAGE" -
          kind create cluster --kubeconfig "$E2E_KUBECONFIG" --wait 5m
          kind load docker-image "$E2E_IMAGE" "$E2E_PREVIOUS_IMAGE"
      - name: Install Argo CD and Flux, from their makers' releases
        env:
          ARGOCD: v3.5.1
        run: |
          export KUBECONFIG="$E2E_KUBECONFIG"
          kubectl create namespace argocd
          kubectl apply --namespace argocd --server-side \
            --filename "https://raw.githubusercontent.com/argoproj/argo-cd/$ARGOCD/manifests/install.yaml"
          flux install
          kubectl rollout status deployments,statefulsets --namespace argocd --timeout 10m
      - name: Test
        run: make e2e ARGS=-rs
      - name: Show the cluster
        if: failure()
        run: kubectl --kubeconfig "$E2E_KUBECONFIG" get pods,events --all-namespaces

  release:
    if: startsWith(github.ref, 'refs/tags/v')
    needs: [test, e2e]
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    permissions:
      contents: write
      packages: write
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with:
          python-version: "3.13"
      - uses: azure/setup-helm@9bc31f4ebc9c6b171d7bfbaa5d006ae7abdb4310 # v5.0.1
      - uses: docker/setup-qemu-action@96fe6ef7f33517b61c61be40b68a1882f3264fb8 # v4.2.0
      - uses: docker/setup-buildx-action@bb05f3f5519dd87d3ba754cc423b652a5edd6d2c # v4.2.0
      - name: Check that the tag is the version
        run: |
          version=$(make --silent version)
          if [ "$GITHUB_REF_NAME" != "v$version" ]; then
            echo "The tag is $GITHUB_REF_NAME, but hooks/ophooks/version.py has $version." >&2
            exit 1
          fi
      - name: Audit the image's dependencies
        run: pipx run --spec pip-audit==2.10.1 pip-audit --strict --disable-pip --requirement requirements-image.txt
      - name: Build the wheel and the chart
        run: |
          pip wheel --no-deps --wheel-dir dist .
          make chart
      - name: Publish
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          registry="ghcr.io/${GITHUB_REPOSITORY,,}" # A registry takes no capitals.
          version=${GITHUB_REF_NAME#v}
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          make image IMAGE="$registry"
          docker buildx imagetools inspect "$registry:$version" --format '{{ json .SBOM }}' >dist/image-sbom.json
          helm push "dist/ophooks-$version.tgz" "oci://$registry/charts"
          gh release create "$GITHUB_REF_NAME" dist/* --verify-tag \
            --notes "The image is \`$registry:$version\`, and the chart \`oci://$registry/charts/ophooks\`."
