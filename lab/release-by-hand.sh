# Releases /var/www/.by-hand.tar as $name, without the product.
site=/var/www/app
mkdir -p "$site/releases/$name"
cd "$site/releases/$name"
tar -xf /var/www/.by-hand.tar
[[ -d $site/shared/storage ]] || cp -r storage $site/shared/
rm -r storage
ln -s $site/shared/storage $site/shared/.env .
composer install --no-dev --no-interaction --no-progress
php artisan config:cache
php artisan migrate --force
ln -s "$site/releases/$name" $site/next
mv -T $site/next $site/current
