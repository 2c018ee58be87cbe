# Five small servers, each of which listens on port 18080 of the loopback address.
# build.py puts a minimal Debian into the folder base, and the server for musl beside it.

FROM scratch AS base
COPY base /
ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
# The first file keeps a package from starting its server.
RUN printf '#!/bin/sh\nexit 101\n' > /usr/sbin/policy-rc.d \
    && printf '#!/bin/sh -e\napt-get install -qq --no-install-recommends "$@"\napt-get clean\n' > /usr/local/bin/add \
    && chmod +x /usr/sbin/policy-rc.d /usr/local/bin/add

FROM base AS python
RUN add python3 python3-numpy
WORKDIR /app
COPY server.py .
CMD ["python3", "server.py"]

FROM base AS node
RUN add nodejs
WORKDIR /app
COPY server.js .
ENV NODE_ENV=production
USER nobody
CMD ["node", "server.js"]

FROM base AS nginx
RUN add nginx && seq 1040 > /var/www/html/index.html
COPY nginx.conf /etc/nginx/nginx.conf
ENTRYPOINT ["nginx", "-e", "stderr"]
CMD ["-g", "daemon off;"]

FROM base AS redis
RUN add redis-server && install -d -o redis /data
WORKDIR /data
USER redis
ENTRYPOINT ["redis-server"]
CMD ["--bind", "127.0.0.1", "--port", "18080", "--save", ""]

FROM scratch AS musl
COPY musl /
CMD ["/bin/server"]
