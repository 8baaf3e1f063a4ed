# shellcheck shell=bash
# Builds the images as archives in $STATE/images/node-N, from where each node imports them. Nothing is pulled.

# give_image IMAGE NODES
give_image() {
  local n archive=$STATE/images/${1//[\/:]/-}.tar
  buildah push --quiet "$1" "docker-archive:$archive:$1"
  for n in $2; do
    mkdir -p "$STATE/images/node-$n"
    ln "$archive" "$STATE/images/node-$n"
  done
}

# One image is the pause container and every workload.
build_busybox() {
  local container root applet
  container=$(buildah from scratch)
  root=$(buildah mount "$container")
  install -D "$(command -v busybox)" "$root/bin/busybox"
  for applet in httpd sh sleep timeout true wget; do ln -s busybox "$root/bin/$applet"; done
  install -d -m 1777 "$root/www"
  buildah config --user 65535:65535 --env PATH=/bin --cmd '' \
    --entrypoint '["/bin/sh", "-c", "trap exit TERM INT; sleep 2147483647 & wait"]' "$container"
  buildah commit --quiet --rm "$container" "$BUSYBOX"
}

build_images() {
  local name version
  umask 022
  mkdir "$STATE/images"
  export CONTAINERS_STORAGE_CONF=$STATE/storage.conf CONTAINERS_CONF=$STATE/containers.conf
  printf '[storage]\ndriver = "vfs"\ngraphroot = "/var/lib/images"\nrunroot = "/run/images"\n' >"$CONTAINERS_STORAGE_CONF"
  # Otherwise buildah leaves a lock file in /etc/cni.
  printf '[network]\nnetwork_config_dir = "/run/networks"\n' >"$CONTAINERS_CONF"

  build_busybox
  give_image "$BUSYBOX" "$NODES $SECOND"
  buildah tag "$BUSYBOX" "$MASTERS_ONLY_IMAGE"
  give_image "$MASTERS_ONLY_IMAGE" "$MASTERS"

  for name in berth-hub berth-agent; do
    # The symbols of a debug binary would only make each copy of the image slower.
    strip -o "$TMPDIR/$name" "$BINARIES/$name"
    # The charts ask for this name by default.
    version=$("$TMPDIR/$name" --version)
    "$REPOSITORY/deploy/build-image" $name "localhost/$name:${version#* }" "$TMPDIR/$name"
    give_image "localhost/$name:${version#* }" "$MASTERS $SECOND"
  done
}
