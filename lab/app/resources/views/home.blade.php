<!doctype html>
<title>Lab</title>
<p>version={{ $version }} release={{ $release }} view=v1</p>
