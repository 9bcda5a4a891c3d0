name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  ci:
    uses: ./.github/workflows/ci.yaml

  advisories:
    uses: ./.github/workflows/advisories.yaml

  # Compiling runs the dependencies' build scripts, so only `publish` may write or sign anything.
  linux:
    needs: [ci, advisories]
    strategy:
      matrix:
        include:
          - { arch: amd64, runner: ubuntu-24.04 }
          - { arch: arm64, runner: ubuntu-24.04-arm }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    env:
      IMAGE: berth:${{ matrix.arch }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - name: Build the image, and check that it is the version tagged
        run: |
          BUILDER=docker scripts/build-image "$IMAGE" --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY"
          test "$(docker run --rm "$IMAGE" --version)" = "berth ${GITHUB_REF_NAME#v}"
          docker cp "$(docker create "$IMAGE"):/usr/local/bin/berth" berth
          docker save --output image.tar "$IMAGE"
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: berth-linux-${{ matrix.arch }}
          path: berth
          if-no-files-found: error
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: image-${{ matrix.arch }}
          path: image.tar
          if-no-files-found: error

  macos:
    needs: [ci, advisories]
    strategy:
      matrix:
        include:
          - { arch: amd64, runner: macos-15-intel }
          - { arch: arm64, runner: macos-15 }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - name: Build the command line, and check that it is the version tagged
        run: |
          scripts/build-binary berth
          test "$(./berth --version)" = "berth ${GITHUB_REF_NAME#v}"
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: berth-darwin-${{ matrix.arch }}
          path: berth
          if-no-files-found: error

  pack:
    needs: [linux, macos]
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    env:
      REPOSITORY_URL: ${{ github.server_url }}/${{ github.repository }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: berth-*
          path: binaries
      - uses: mamba-org/setup-micromamba@d7c9bd84e824b79d2af72a2d4196c7f4300d3476 # v3.0.0
      - name: Install syft
        run: |
          micromamba create --yes --override-channels --channel conda-forge --prefix "$RUNNER_TEMP/tools" syft=1.44.0
          echo "$RUNNER_TEMP/tools/bin" >>"$GITHUB_PATH"
      - name: Pack the command line, with a krew manifest
        run: scripts/pack-binaries "$GITHUB_REF_NAME" "$REPOSITORY_URL" binaries dist
      - name: Make an SBOM from each binary's own list of dependencies
        run: |
          for folder in binaries/berth-*; do
            platform=${folder#binaries/berth-}
            sbom=dist/berth-$GITHUB_REF_NAME-$platform.spdx.json
            syft scan "file:$folder/berth" --override-default-catalogers cargo-auditable-binary-cataloger \
              --source-name "berth-$platform" --source-version "${GITHUB_REF_NAME#v}" --output "spdx-json=$sbom"
            # syft also succeeds when it finds no list in the binary.
            jq --exit-status 'any(.packages[]; .name == "rustls")' "$sbom"
          done
      - name: Pack the chart, pointed at the release's image
        run: |
          version=${GITHUB_REF_NAME#v}
          export IMAGE=ghcr.io/${GITHUB_REPOSITORY,,}
          export RUNBOOK=$REPOSITORY_URL/blob/$GITHUB_REF_NAME/docs/monitoring.md
          yq --inplace '.image.repository = strenv(IMAGE)' charts/berth/values.yaml
          yq --inplace '.home = strenv(REPOSITORY_URL) | .sources = [.home]' charts/berth/Chart.yaml
          yq --inplace '.annotations["berth.dev/runbook"] = strenv(RUNBOOK)' charts/berth/Chart.yaml
          helm package charts/berth --version "$version" --app-version "$version" --destination dist
      - name: List the checksums
        working-directory: dist
        run: sha256sum -- berth* >SHA256SUMS
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: dist
          path: dist
          if-no-files-found: error

  publish:
    needs: pack
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: write
      packages: write
      # Sigstore certifies this workflow's identity, so there is no signing key to keep.
      id-token: write
      attestations: write
    env:
      GH_TOKEN: ${{ github.token }}
      GH_REPO: ${{ github.repository }}
    steps:
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: dist
          path: dist
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: image-*
      - uses: sigstore/cosign-installer@6f9f17788090df1f26f669e9d70d6ae9567deba6 # v4.1.2
      - name: Log in to the registry
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
      - name: Name the release
        run: |
          echo "IMAGE=ghcr.io/${GITHUB_REPOSITORY,,}" >>"$GITHUB_ENV"
          echo "VERSION=${GITHUB_REF_NAME#v}" >>"$GITHUB_ENV"

      - name: Push the image
        run: |
          for arch in amd64 arm64; do
            docker load --input "image-$arch/image.tar"
            docker tag "berth:$arch" "$IMAGE:$GITHUB_SHA-$arch"
            docker push "$IMAGE:$GITHUB_SHA-$arch"
          done
      - name: Join both architectures under the version's tag
        run: |
          tagged=$IMAGE:${VERSION//+/_}
          docker buildx imagetools create --tag "$tagged" "$IMAGE:$GITHUB_SHA-amd64" "$IMAGE:$GITHUB_SHA-arm64"
          digest=$(docker buildx imagetools inspect "$tagged" --format '{{json .Manifest}}' | jq --exit-status --raw-output .digest)
          echo "IMAGE_DIGEST=$digest" >>"$GITHUB_ENV"
      - name: Sign the image, and attach its SBOMs
        run: |
          cosign sign --yes --recursive "$IMAGE@$IMAGE_DIGEST"
          for sbom in dist/berth-*-linux-*.spdx.json; do
            cosign attest --yes --type spdxjson --predicate "$sbom" "$IMAGE@$IMAGE_DIGEST"
          done
      - name: Attest the image's provenance
        uses: actions/attest@1e69f48acb82d1966a394da916b4c1698aa569d6 # v4.2.2
        with:
          subject-name: ${{ env.IMAGE }}
          subject-digest: ${{ env.IMAGE_DIGEST }}

      - name: Push and sign the chart
        run: |
          helm push "dist/berth-$VERSION.tgz" "oci://$IMAGE/charts" 2>&1 | tee pushed.txt
          digest=$(grep --only-matching --perl-regexp '^Digest: \Ksha256:\w+' pushed.txt)
          cosign sign --yes "$IMAGE/charts/berth@$digest"
          echo "CHART_DIGEST=$digest" >>"$GITHUB_ENV"
      - name: Attest the chart's provenance
        uses: actions/attest@1e69f48acb82d1966a394da916b4c1698aa569d6 # v4.2.2
        with:
          subject-name: ${{ env.IMAGE }}/charts/berth
          subject-digest: ${{ env.CHART_DIGEST }}

      - name: Sign the files' checksums
        run: cosign sign-blob --yes --bundle dist/SHA256SUMS.sigstore.json dist/SHA256SUMS
      - name: Attest the files' provenance
        uses: actions/attest@1e69f48acb82d1966a394da916b4c1698aa569d6 # v4.2.2
        with:
          subject-checksums: dist/SHA256SUMS
      - name: Publish the files
        run: |
          prerelease=false
          if [[ ${VERSION%%+*} == *-* ]]; then prerelease=true; fi
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes --prerelease="$prerelease" dist/*
